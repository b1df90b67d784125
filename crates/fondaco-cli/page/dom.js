// Building elements. Strings only ever become text or attribute values, so nothing that a caller wrote is markup.

/** @import { Child } from "./types.d.ts" */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */

/** @param {Child} child @returns {(Node | string)[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : String(child)];
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    // The content security policy allows no style attribute.
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (value || value === 0 || value === "") element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @template {keyof HTMLElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @template {keyof SVGElementTagNameMap} T @param {T} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Element} element */
const keyOf = (element) => element.id || element.getAttribute("href");

/**
 * Replaces what `parent` holds. The focus, scrolling and open details pass to the new elements of the same id or link.
 * @param {Element} parent @param {Child[]} children
 */
export function show(parent, ...children) {
  const active = document.activeElement;
  const focused = active && active !== parent && parent.contains(active) && keyOf(active);
  const kept = [...parent.querySelectorAll("details[id], .scroller[id]")].map((old) => ({
    id: old.id,
    left: old.scrollLeft,
    top: old.scrollTop,
    isOpen: old.hasAttribute("open"),
  }));
  parent.replaceChildren(...nodes(children));
  for (const { id, left, top, isOpen } of kept) {
    document.getElementById(id)?.toggleAttribute("open", isOpen);
    document.getElementById(id)?.scrollTo(left, top);
  }
  const heir = focused && [...parent.querySelectorAll("[id], [href]")].find((it) => keyOf(it) === focused);
  if (heir instanceof HTMLElement || heir instanceof SVGElement) heir.focus({ preventScroll: true });
}
