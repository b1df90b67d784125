// Execution trees: one request's runs across services, with their time and spend.

/** @import { Mesh, Route, Span, Tree } from "./types.d.ts" */
import { href } from "./api.js";
import { h } from "./dom.js";
import { count, dollars, duration, moment, some } from "./format.js";
import { badge, card, command, empty, faint, notice, skillName, table, toneOf } from "./parts.js";

const DEEPEST_INDENT = 12;

/** @param {Route} route @param {Mesh} view */
export function trees({ query: { id } }, view) {
  if (view.trees.length === 0) {
    const advice =
      "A tree appears when one agent calls another. Export each server's records, and name the files to fondaco hub ui.";
    return empty("No run has crossed applications", advice, command("fondaco hub records > records.jsonl"));
  }
  const asked = view.trees.find(({ spans }) => spans.some((span) => span.executionId === id));
  const chosen = asked ?? view.trees[view.trees.length - 1];
  const aside =
    view.treeCount > view.trees.length
      ? `${count(view.trees.length)} of ${count(view.treeCount)}, the oldest first`
      : "the oldest first";
  const link = (/** @type {Tree} */ tree) =>
    h(
      "a",
      {
        class: "cover",
        href: href("mesh/trees", { id: tree.spans[0].executionId }),
        "aria-current": tree === chosen && "true",
        onclick: () => scrollTo(0, 0),
      },
      skillName(tree.spans[0].application, tree.spans[0].workflow),
    );
  return [
    id && !asked && notice("That run is in none of the trees here, so this is the newest.", "waiting"),
    waterfall(chosen, view.local),
    card(
      "Trees",
      aside,
      table(view.trees, [
        ["Root", link, "name"],
        ["Outcome", ({ spans }) => [outcome(spans[0]), " ", spans[0].isUnverified && badge("unverified")]],
        [
          "Through",
          ({ spans }) => faint([...new Set(spans.slice(1).map((span) => span.application))].join(", ")),
          "wide clip extra",
        ],
        ["Started", ({ spans }) => faint(spans[0].startedAt && moment(spans[0].startedAt)), "extra"],
        ["Runs", (tree) => count(tree.count), "number extra"],
        ["Took", ({ spans }) => duration(spans[0].durationMs), "number extra"],
        ["Spend", ({ spans }) => dollars(spans[0].spend), "number"],
      ]),
    ),
  ];
}

/** @param {Span} span */
const outcome = ({ status, code }) => [status && badge(status), code && h("code", { class: "extra" }, " ", code)];

/** @param {Tree} tree @param {string[]} local The applications whose tasks are in the store. */
function waterfall({ spans, count: all }, local) {
  const startOf = (/** @type {Span} */ span) => Date.parse(span.startedAt ?? spans[0].startedAt ?? "");
  const start = Math.min(...spans.map(startOf));
  const length = Math.max(1, ...spans.map((span) => startOf(span) + (span.durationMs ?? 0) - start));
  const name = (/** @type {Span} */ { depth, application, workflow, executionId, isStub, isUnverified }) => {
    const isHere = !isStub && local.includes(application);
    return h(
      "div",
      { class: depth > 0 ? "branch" : "", "--depth": Math.min(depth, DEEPEST_INDENT), title: executionId },
      h(
        isHere ? "a" : "span",
        { href: href(`tasks/${encodeURIComponent(executionId ?? "")}`) },
        skillName(application, workflow),
      ),
      isStub && faint(" no record"),
      " ",
      isUnverified && badge("unverified"),
    );
  };
  const bar = (/** @type {Span} */ span) =>
    span.durationMs !== null &&
    h("span", {
      class: `span ${toneOf(span.status ?? "")} ${span.isStub ? "stub" : ""}`,
      "--start": `${((startOf(span) - start) / length) * 100}%`,
      "--length": `${(span.durationMs / length) * 100}%`,
    });
  const [root] = spans;
  return h(
    "div",
    { class: "tree" },
    card(
      skillName(root.application, root.workflow),
      `${some(all, "run")}, ${moment(start)}`,
      table(spans, [
        ["Run", name],
        ["Outcome", outcome],
        [`Over ${duration(length)}`, bar, "wide extra"],
        ["Took", (span) => duration(span.durationMs), "number"],
        ["Spend", (span) => dollars(span.spend), "number"],
      ]),
      all > spans.length && h("footer", { class: "faint" }, `${count(all - spans.length)} more runs are not shown.`),
    ),
  );
}
