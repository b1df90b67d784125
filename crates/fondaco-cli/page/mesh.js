// Mesh: the graph, health, execution trees, Blast Radius and the Radar.

/** @import { Child, Health, Impact, Mesh, Route } from "./types.d.ts" */
import { href } from "./api.js";
import { meter } from "./charts.js";
import { h, show } from "./dom.js";
import { count, dollars, duration, percent, some } from "./format.js";
import { graph } from "./graph.js";
import { badge, card, command, empty, faint, heading, live, notice, skillName, table, tabs } from "./parts.js";
import { trees } from "./trees.js";

/** @type {[string, string, (route: Route, view: Mesh) => Child][]} */
const PAGES = [
  [
    "mesh",
    "Graph",
    (route, view) =>
      view.graph.nodes.length > 0 ? [graph(route, view), view.graph.edges.length === 0 && noLinks()] : noLinks(),
  ],
  ["mesh/health", "Health", (_, view) => health(view)],
  ["mesh/trees", "Execution trees", trees],
  ["mesh/blast", "Blast Radius", (_, view) => blast(view)],
  ["mesh/radar", "Radar", (_, view) => radar(view)],
];
const DAYS = 14;

/** @param {Route} route */
export function mesh(route) {
  const [current, , page] = PAGES.find(([path]) => path === route.path.join("/")) ?? PAGES[0];
  const names = h("datalist", { id: "applications" });
  const finder = h("input", {
    id: "search",
    list: names.id,
    placeholder: "Find an application",
    "aria-label": "Find an application",
  });
  finder.addEventListener("change", () => {
    const found = [...names.options]
      .map(({ value }) => value)
      .filter((name) => name.toLowerCase().includes(finder.value.toLowerCase()));
    if (finder.value && found.length > 0)
      location.hash = href("mesh", { application: found.includes(finder.value) ? finder.value : found[0] });
  });
  const body = live(
    route,
    "mesh",
    { id: route.query.id },
    (/** @type {Mesh} */ view) => {
      if (names.options.length !== view.graph.nodes.length)
        show(
          names,
          view.graph.nodes.map(({ name }) => h("option", { value: name })),
        );
      const limit =
        view.newestOnly &&
        page !== PAGES[1][2] &&
        notice(`Of this store's tasks in the mesh, the newest ${count(view.newestOnly)} count here.`);
      return [limit, page(route, view)];
    },
    5000,
  );
  show(
    route.root,
    heading("Mesh", h("div", { class: "search" }, finder, names)),
    tabs(
      "Mesh views",
      PAGES.map(([path, title]) => [title, href(path), path === current]),
      "tabs",
    ),
    body,
  );
}

function noLinks() {
  const advice = "Declare a remote agent in fondaco.toml, or name other applications' snapshots and records:";
  return empty("No calls between applications yet", advice, command("fondaco hub ui snapshots/ records.jsonl"));
}

/** @param {string} application @param {Child} words */
const applicationLink = (application, words = application) => h("a", { href: href("mesh", { application }) }, words);

/** @param {Mesh} view */
function health(view) {
  const rows = Object.entries(view.health).toSorted(([, a], [, b]) => (b.failureRate ?? 0) - (a.failureRate ?? 0));
  if (rows.length === 0)
    return empty(
      "No runs yet",
      "Health comes from this store's tasks, and from the execution records that you name to fondaco hub ui.",
    );
  const last = Date.parse(
    rows
      .flatMap(([, it]) => Object.keys(it.spendByDay))
      .toSorted()
      .at(-1) ?? "1970-02-01",
  );
  const days = Array.from({ length: DAYS }, (_, at) =>
    new Date(last - (DAYS - 1 - at) * 86_400_000).toISOString().slice(0, -14),
  );
  const byDay = (/** @type {Health} */ { spendByDay }) => {
    const most = Math.max(...days.map((day) => Number(spendByDay[day] ?? 0)));
    return (
      most > 0 &&
      h(
        "span",
        { class: "spark" },
        days.map((day) =>
          h("i", {
            title: `${day}: ${dollars(spendByDay[day] ?? "0.00")}`,
            "--share": `${(Number(spendByDay[day] ?? 0) / most) * 100}%`,
          }),
        ),
      )
    );
  };
  return card(
    "Applications",
    "the most failing first",
    table(rows, [
      ["Application", ([name]) => applicationLink(name), "name"],
      ["Runs", ([, it]) => count(it.executions), "number"],
      ["Paused", ([, it]) => count(it.paused), "number extra"],
      ["Failed", ([, it]) => percent(it.failureRate), "number"],
      ["p95", ([, it]) => duration(it.p95Ms), "number"],
      ["Spend", ([, it]) => dollars(it.spend), "number"],
      ["By UTC day", ([, it]) => byDay(it), "extra"],
      [
        "Limits met",
        ([, it]) =>
          Object.entries(it.codes).map(([code, times]) =>
            h("div", {}, h("code", {}, code), faint(` ×${count(times)}`)),
          ),
        "extra",
      ],
    ]),
  );
}

/** @param {Mesh} view */
function blast({ impacts, problemCount, contracts }) {
  if (impacts.length === 0) {
    return contracts > 0
      ? empty(
          "Every contract holds",
          `${some(contracts, "import")} agree with what is exported. Choose an application in the graph to see what depends on it.`,
        )
      : empty(
          "No contracts to compare",
          "Take a snapshot of each application, and name the files to fondaco hub ui.",
          command("fondaco describe --json > snapshot.json"),
        );
  }
  const shown = impacts.length < problemCount ? ` The first ${count(impacts.length)} are shown.` : "";
  return [
    h(
      "p",
      { class: "faint" },
      `${some(problemCount, "problem")}, with ${some(contracts, "contract")} compared.${shown}`,
    ),
    impacts.map(impact),
  ];
}

/** @param {Impact} impact */
function impact({ problem, reached, count: all }) {
  const rings = [...Map.groupBy(reached, (it) => it.distance)].map(([distance, skills]) => [
    h("dt", {}, distance === 1 ? "Direct callers" : `${distance} calls away`),
    h(
      "dd",
      { class: "chips" },
      skills.map((it) => applicationLink(it.application, skillName(it.application, it.workflow))),
    ),
  ]);
  return card(
    [badge(problem.isWarning ? "warning" : "error"), h("code", {}, problem.code)],
    `reaches ${some(all, "skill")}`,
    h("p", { class: "problem" }, problem.message, problem.file && faint(` (${problem.file})`)),
    h("dl", {}, rings),
    all > reached.length && h("footer", { class: "faint" }, `And ${count(all - reached.length)} more.`),
  );
}

/** @param {Mesh} view */
function radar(view) {
  if (view.radar.length === 0) {
    const advice =
      "Mark each model step with its input, its decision and its cost. Steps that always decide alike show up here as worth replacing by code.";
    return empty(
      "No marked steps yet",
      advice,
      command('turn.mark_step("triage", text, "route:billing", cost="0.01")'),
    );
  }
  return card(
    "Progressive Crystallization Radar",
    "a candidate for code has 50 calls and is 95% stable",
    table(view.radar, [
      ["Step", (it) => [h("b", {}, it.component), " ", it.isCandidate && badge("candidate")]],
      ["In", (it) => skillName(it.application, it.workflow), "name extra"],
      ["Calls", (it) => count(it.calls), "number"],
      ["Stability", (it) => (it.stability === null ? faint("no repeats") : percent(it.stability)), "number"],
      ["", (it) => meter(it.stability ?? 0, it.isCandidate ? "good" : "plain"), "wide extra"],
      ["Spend", (it) => dollars(it.spend), "number extra"],
      ["Score", (it) => dollars(it.score), "number"],
    ]),
  );
}
