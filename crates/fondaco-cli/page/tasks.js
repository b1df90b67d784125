// Tasks: the list, with its search and filters.

/** @import { Route, Summary, Tasks } from "./types.d.ts" */
import { ask, href, isExport, repeat } from "./api.js";
import { h, show } from "./dom.js";
import { caller, duration, moment } from "./format.js";
import { noTasksYet } from "./overview.js";
import * as parts from "./parts.js";

const STATES = [
  "submitted",
  "working",
  "input-required",
  "auth-required",
  "payment-required",
  "completed",
  "failed",
  "canceled",
  "rejected",
];
/** How many requests a search for words makes before it asks whether to go on, and how many tasks are enough. */
const [ROUNDS, ENOUGH] = [10, 50];

/** @param {Route} route */
export function tasks(route) {
  const [pickers, { owner, search }] = [parts.scopePickers(route), route.query];
  const render = (/** @type {Tasks} */ view) => {
    pickers.offer(view.choices);
    return list(route, view);
  };
  const ofOwner =
    owner !== undefined &&
    h(
      "a",
      { class: "button", href: parts.varied(route, { owner: null }) },
      `Caller: ${caller({ owner, tenant: "" })} ×`,
    );
  show(
    route.root,
    parts.heading(
      "Tasks",
      parts.searchBox(route, "Search messages, or an id"),
      ofOwner,
      parts.picker(route, "state", "All states", STATES).select,
      pickers.selects,
    ),
    search && !isExport ? searching(route, render) : parts.live(route, "tasks", route.query, render),
  );
}

/** A search is not repeated, since it reads the tasks themselves. @param {Route} route @param {(view: Tasks) => Node} render */
function searching({ query, signal }, render) {
  const [status, body] = [h("div"), h("div", { class: "stack" })];
  /** @type {Summary[]} */
  const found = [];
  let [cursor, round] = [query.cursor, 0];
  void repeat(
    signal,
    (fault) => show(status, fault && parts.notice(fault, "bad")),
    async () => {
      /** @type {Tasks} */
      const view = await ask("tasks", { ...query, cursor }, signal);
      found.push(...view.tasks);
      const goesOn = view.next !== null && found.length < ENOUGH && ++round < ROUNDS;
      const reach =
        view.reachedMs !== null &&
        found.length < ENOUGH &&
        parts.notice(
          `${goesOn ? "Searching" : "Searched"} back to ${moment(view.reachedMs)}.${goesOn ? "" : " Older goes on from there."}`,
        );
      show(body, view.isPartial && parts.stillReading(), reach, render({ ...view, tasks: found }));
      cursor = view.next ?? "";
      return goesOn ? 0 : null;
    },
  );
  return [status, body];
}

/** The start of a message, and of JSON without its punctuation. */
const gist = (text = "") =>
  (text.startsWith('{"') ? text.replaceAll(/[{}"]/g, "").replaceAll(/[:,](?=\S)(?!\/)/g, "$& ") : text).trim();

/** @param {Route} route @param {Tasks} view */
function list(route, { tasks: rows, next }) {
  if (rows.length === 0 && !next) {
    const all = h("a", { class: "button", href: href("tasks") }, "Show all tasks");
    if (Object.keys(route.query).length === 0) return noTasksYet();
    return parts.empty("No task fits", "Try other words, an execution id from a log, or fewer filters.", all);
  }
  return parts.card(
    "",
    "",
    parts.table(rows, [
      [
        "Task",
        ({ id, preview }) =>
          h("a", { class: "cover", href: href(`tasks/${id}`) }, gist(preview) || h("span", { class: "id" }, id)),
        "wide clip",
      ],
      ["State", ({ state }) => parts.badge(state)],
      ["Skill", ({ agent, skill }) => parts.skillName(agent, skill), "name extra"],
      ["Caller", caller, "name extra"],
      ["Started", ({ startedAt }) => parts.faint(moment(startedAt)), "extra"],
      ["Took", (row) => (row.isOpen ? parts.faint("–") : duration(row.durationMs)), "number"],
    ]),
    parts.pager(route, next, "tasks"),
  );
}
