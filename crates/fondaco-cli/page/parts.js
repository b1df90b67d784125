// What the views are made of.

/** @import { Child, Choices, Query, Route } from "./types.d.ts" */
import { ask, href, isExport, repeat } from "./api.js";
import { h, show, svg } from "./dom.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["completed", "finished", "earned", "paid", "credited", "delivered", "candidate"],
  bad: ["failed", "rejected", "limited", "unreadable", "refund-owed", "error", "retrying"],
  busy: ["submitted", "working", "running", "pending", "settling", "held", "refunding", "signed", "sending"],
  waiting: ["input-required", "auth-required", "payment-required", "paused", "review", "warning", "unverified"],
};

/** @param {string} state */
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";

/** @param {string} state */
export const badge = (state) => h("span", { class: `badge ${toneOf(state)}` }, state.replaceAll("-", " "));

/** @param {Child[]} children */
export const faint = (...children) => h("span", { class: "faint" }, children);

/** @param {string} agent @param {string} skill */
export const skillName = (agent, skill) => h("span", { class: "skill" }, agent, skill && faint(" / ", skill));

/** @param {string} id */
export const taskLink = (id) => h("a", { class: "id", href: href(`tasks/${encodeURIComponent(id)}`) }, id);

/** @param {Child} title @param {Child[]} tools */
export const heading = (title, ...tools) =>
  h("header", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools));

/** @param {Child} title @param {Child} aside @param {Child[]} children */
export function card(title, aside, ...children) {
  return h(
    "section",
    { class: "card" },
    title && h("header", {}, h("h2", {}, title), h("div", { class: "faint" }, aside)),
    children,
  );
}

/** @param {string} label @param {Child} value @param {Child} note @param {string} [tone] */
export function stat(label, value, note, tone = "") {
  return h("div", { class: `stat ${tone}` }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
}

/** @param {string} title @param {Child} advice @param {Child} [action] */
export function empty(title, advice, action) {
  const arcade = `M4 2h76v34H4zM0 36h84${[11, 34, 57].map((x) => `M${x} 36V22c0-5 5-7 8-12c3 5 8 7 8 12v14`).join("")}M8 41h16m10 0h22m8 0h12`;
  const picture = svg("svg", { viewBox: "0 0 84 43", "aria-hidden": "true" }, svg("path", { d: arcade }));
  return h("div", { class: "empty" }, picture, h("h2", {}, title), h("p", {}, advice), action);
}

/** @param {Child} words @param {string} tone */
export const notice = (words, tone = "busy") =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, words);

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  return h(
    "dl",
    {},
    pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** Text to copy. @param {string} text */
export function command(text) {
  const button = h("button", { type: "button", class: "small" }, "Copy");
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(text).then(
      () => "Copied",
      () => "Not copied",
    );
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
  // A line would otherwise break after a flag's dash.
  const words = text.split(/(?<=\s)(--?[\w-]+)/).map((piece, at) => (at % 2 === 1 ? h("span", {}, piece) : piece));
  return h("div", { class: "command" }, h("pre", {}, words), button);
}

/**
 * Each column is a title, a cell's content, and classes: `number` aligns it, and `extra` drops it in a narrow window.
 * @template Row @param {Row[]} rows @param {[string, (row: Row) => Child, string?][]} columns
 */
export function table(rows, columns) {
  const head = columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title));
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h("div", { class: "scroller" }, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** Links of which one is current. @param {string} label @param {[string, string, boolean][]} links */
export function tabs(label, links, kind = "segments") {
  const items = links.map(([title, to, isCurrent]) => h("a", { href: to, "aria-current": isCurrent && "true" }, title));
  return h("nav", { class: kind, "aria-label": label }, items);
}

/** The same view with other parameters, from its first page. @param {Route} route @param {Query} changes */
export const varied = ({ path, query }, changes) => href(path.join("/"), { ...query, cursor: null, ...changes });

/** A list that narrows the view. @param {Route} route @param {string} name @param {string} all @param {string[]} values */
export function picker(route, name, all, values) {
  const chosen = route.query[name];
  const select = h("select", { id: `filter-${name}`, "aria-label": name, hidden: isExport });
  select.addEventListener("change", () => {
    location.hash = varied(route, { [name]: select.selectedIndex > 0 ? select.value : null });
  });
  /** @param {string[]} offered */
  const offer = (offered) => {
    const listed = chosen === undefined || offered.includes(chosen) ? offered : [chosen, ...offered];
    if (select.length === listed.length + 1) return;
    show(
      select,
      h("option", {}, all),
      listed.map((value) => h("option", { value, selected: value === chosen }, value || "(none)")),
    );
  };
  offer(values);
  return { select, offer };
}

/** The lists of agents and tenants, which are known only once a view has answered. @param {Route} route */
export function scopePickers(route) {
  const [agents, tenants] = [picker(route, "agent", "All agents", []), picker(route, "tenant", "All tenants", [])];
  /** @param {Choices} choices */
  const offer = (choices) => {
    agents.offer(choices.agents);
    tenants.offer(choices.tenants);
  };
  return { selects: [agents.select, tenants.select], offer };
}

/** @param {Route} route @param {string} placeholder */
export function searchBox(route, placeholder) {
  const input = h("input", {
    id: "search",
    type: "search",
    placeholder,
    "aria-label": placeholder,
    value: route.query.search,
  });
  input.setSelectionRange(input.value.length, input.value.length);
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    location.hash = varied(route, { search: input.value.trim() || null });
  };
  input.addEventListener("input", (event) => input.value === "" && route.query.search && submit(event));
  return h("form", { class: "search", role: "search", hidden: isExport, onsubmit: submit }, input);
}

/** @param {Route} route @param {string | null} next @param {string} noun */
export function pager(route, next, noun) {
  if (isExport) return next && h("footer", { class: "faint" }, `Older ${noun} are not in this page.`);
  const newest = route.query.cursor && h("a", { class: "button", href: varied(route, {}) }, "Newest");
  const older = next && h("a", { id: "older", class: "button", href: varied(route, { cursor: next }) }, "Older");
  return (newest || older) && h("footer", {}, newest, older);
}

export const stillReading = () =>
  notice("The store is still being read, the newest first. Older figures will fill in.");

/**
 * A region that shows a view, and keeps it up to date.
 * @template {{ isPartial: boolean }} View
 * @param {Route} route @param {string} name @param {Query} query @param {(view: View) => Child} render
 */
export function live({ signal }, name, query, render, pause = 2000) {
  const [status, body] = [h("div"), h("div", { class: "stack", "aria-busy": "true" })];
  let last = "";
  const report = (/** @type {string | null} */ fault) => {
    body.removeAttribute("aria-busy");
    if (status.textContent !== (fault ?? "")) show(status, fault && notice(fault, "bad"));
  };
  void repeat(signal, report, async () => {
    /** @type {View} */
    const view = await ask(name, query, signal);
    const [text, selection] = [JSON.stringify(view), getSelection()];
    const isInUse = selection?.type === "Range" && body.contains(selection.anchorNode);
    if (text !== last && !isInUse) {
      show(body, view.isPartial && stillReading(), render(view));
      last = text;
    }
    return view.isPartial ? 1000 : pause;
  });
  return [status, body];
}
