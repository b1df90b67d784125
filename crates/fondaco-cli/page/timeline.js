// A task's events, as they come.

/** @import { Event, Part } from "./types.d.ts" */
import { h } from "./dom.js";
import { clock, size } from "./format.js";
import { badge, faint } from "./parts.js";

const SPEAKERS = { caller: "Caller", agent: "Agent", payment: "Payment", restart: "Started over", artifact: "Output" };

/** Indents JSON without parsing it, which would round its numbers. @param {string} json */
function indented(json) {
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.max(0, Math.min(depth, 32)))}`;
  return json.replaceAll(/"[^"\\]*(?:\\.[^"\\]*)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if (token === "{" || token === "[" || token === ",") return token + newLine();
    if (token === "}" || token === "]") return newLine() + token;
    return token === ":" ? ": " : readable(token.trim());
  });
}

/** A string's escapes as their characters, but for those that JSON needs. @param {string} token */
function readable(token) {
  return token.replaceAll(/\\u([\da-f]{4})|\\./gi, (escape, digits) => {
    const code = Number.parseInt(digits, 16);
    return code > 0xa0 ? String.fromCharCode(code) : escape;
  });
}

/** A URL is text and no link, since a stranger chose it. @param {Part} part */
function content({ text, data, url, bytes, omitted, filename, mediaType }) {
  const about = [mediaType, bytes !== undefined && size(bytes)].filter(Boolean).join(", ");
  const isFile = filename || url !== undefined || bytes !== undefined;
  return [
    isFile && h("p", { class: "file" }, h("b", {}, filename || "File"), " ", faint(about), url && h("code", {}, url)),
    text !== undefined && h("p", { class: "text" }, text),
    data !== undefined && h("pre", {}, indented(data)),
    Boolean(omitted) && h("p", { class: "faint" }, `${size(omitted ?? 0)} more are not shown.`),
  ];
}

export class Timeline {
  element = h("ol", { class: "timeline" });
  /** The last artifact, which the next chunk may extend. @type {{ id?: string, body: HTMLElement } | null} */
  #open = null;
  /** What was last said of the payment, which each later status repeats. */
  #payment = "";

  /** @param {Event} event */
  add({ kind, parts, state, at, id, name, append, metadata, receipts }) {
    if (kind === "artifact" && append && this.#open && this.#open.id === id)
      return this.#extend(this.#open.body, parts);
    const [body, receipt] = [h("div", { class: "said" }, parts.map(content)), receipts?.at(-1)];
    if (kind === "caller") this.#payment = "";
    if (kind === "payment") {
      const said = JSON.stringify([parts, receipt]);
      if (said === this.#payment)
        return void (state && state !== "working" && this.add({ kind: "agent", parts: [], state, at }));
      this.#payment = said;
    }
    this.#open = kind === "artifact" ? { id, body } : null;
    this.element.append(
      h(
        "li",
        { class: kind },
        h(
          "header",
          {},
          h("b", {}, SPEAKERS[kind]),
          name && faint(name),
          append && faint("continued"),
          state && kind !== "caller" && badge(state),
          at && h("time", { datetime: at, title: at }, clock(at)),
        ),
        parts.length > 0 && body,
        receipt &&
          h(
            "p",
            { class: "receipt" },
            receipt.success ? ["Receipt ", h("code", {}, receipt.transaction)] : receipt.errorMessage,
          ),
        metadata && h("details", {}, h("summary", {}, "Metadata"), content(metadata)),
      ),
    );
  }

  /** @param {HTMLElement} body @param {Part[]} parts */
  #extend(body, parts) {
    for (const part of parts) {
      const isPlain = part.text !== undefined && !part.filename && !part.omitted;
      if (isPlain && body.lastElementChild?.matches(".text")) body.lastElementChild.append(part.text ?? "");
      else body.append(...content(part).filter((node) => node instanceof Node));
    }
  }
}
