// Overview: tasks, latency, failures and money over time.

/** @import { Figures, Overview, Route } from "./types.d.ts" */
import { href, isExport } from "./api.js";
import { chart, meter } from "./charts.js";
import { h, show } from "./dom.js";
import { amount, compact, count, dollars, duration, percent, some, symbol } from "./format.js";
import {
  badge,
  card,
  empty,
  faint,
  heading,
  live,
  scopePickers,
  skillName,
  stat,
  table,
  tabs,
  toneOf,
  varied,
} from "./parts.js";

const RANGES = { hour: "Hour", day: "Day", week: "Week", month: "30 days" };

/** @param {Route} route */
export function overview(route) {
  const [range, pickers] = [route.query.range ?? "day", scopePickers(route)];
  const ranges = tabs(
    "Range",
    Object.entries(RANGES).map(([name, title]) => [title, varied(route, { range: name }), name === range]),
  );
  const body = live(route, "overview", { ...route.query, range }, (/** @type {Overview} */ view) => {
    pickers.offer(view.choices);
    return view.total.tasks > 0 || Object.keys(view.total.earned).length > 0
      ? figures(route, view)
      : nothing(route, view);
  });
  show(route.root, heading("Overview", pickers.selects, ranges), body);
}

/** @param {Route} route @param {Overview} view */
function nothing(route, { stored }) {
  if (stored === 0) return noTasksYet();
  const wider = h(
    "a",
    { class: "button", href: route.query.range === "month" ? href("tasks") : href("overview", { range: "month" }) },
    route.query.range === "month" ? "See all tasks" : "Show all of 30 days",
  );
  return empty("Nothing in this range", `The store has ${some(stored, "task")}, but none that fits.`, wider);
}

export function noTasksYet() {
  const [path, words] = isExport ? ["mesh", "See the mesh"] : ["try", "Try a skill"];
  const advice = isExport
    ? "The store had none when this page was made."
    : "Each call to one of your agents will show up here as it happens.";
  return empty("No tasks yet", advice, h("a", { class: "button primary", href: href(path) }, words));
}

/** @param {Figures} figures */
const failureRate = ({ failed, tasks, open }) => percent(failed / (tasks - open));

/** @param {Route} route @param {Overview} view */
function figures(route, view) {
  const { total, series } = view;
  const assets = Object.keys(total.earned).toSorted((a, b) => Number(total.earned[b]) - Number(total.earned[a]));
  const asset = assets.includes(route.query.asset) ? route.query.asset : assets[0];
  /** @param {string} name @param {string} tone @param {(step: Figures) => number | null} value */
  const over = (name, tone, value) => ({ name, tone, values: series.map(value) });
  const byState = [
    over("Completed", "good", (it) => it.completed),
    over("Failed", "bad", (it) => it.failed),
    over("Canceled", "plain", (it) => it.canceled),
    over("Open", "busy", (it) => it.open),
  ];
  const latency = [over("Median", "good", (it) => it.p50Ms), over("95th percentile", "busy", (it) => it.p95Ms)];
  const earnings = [over(asset, "gold", (it) => Number(it.earned[asset] ?? 0))];
  const spending = [over("US dollars", "violet", (it) => Number(it.spent))];
  const step = `per ${duration(view.stepMs).replace(/^1 min$/, "minute")}`;
  const otherAssets =
    assets.length > 1 &&
    tabs(
      "Asset",
      assets.map((it) => [it, varied(route, { asset: it }), it === asset]),
    );
  const earned = asset ? [amount(total.earned[asset]), " ", h("small", {}, symbol(asset))] : "0.00";
  return [
    h(
      "div",
      { class: "stats" },
      stat("Tasks", count(total.tasks), `${count(total.open)} open`),
      stat("Failure rate", failureRate(total), `${count(total.failed)} failed`),
      stat("Latency, p95", duration(total.p95Ms), `median ${duration(total.p50Ms)}`),
      stat("Earned", earned, assets.length > 1 ? `and ${some(assets.length - 1, "other asset")}` : "from callers"),
      stat("Spent", dollars(total.spent), "on calls and steps"),
    ),
    h(
      "div",
      { class: "pair" },
      card("Tasks", step, chart("bars", "Tasks by state", view, byState, compact)),
      card("Latency", "of ended tasks", chart("lines", "Latency", view, latency, duration)),
      card(
        "Earnings",
        otherAssets || step,
        asset
          ? chart("bars", "Earnings", view, earnings, compact)
          : h("p", { class: "none" }, "Nothing earned. A price on a skill makes it paid."),
      ),
      card(
        "Spending",
        step,
        Number(total.spent) > 0
          ? chart("bars", "Spending", view, spending, (value) => `$${compact(value)}`)
          : h("p", { class: "none" }, "Nothing spent. Calls to other agents and marked steps count here."),
      ),
      breakdown(route, "agent", "Agents", view.agents),
      breakdown(route, "tenant", "Tenants", view.tenants),
      states(route, view),
      failures(view),
    ),
  ];
}

/** @param {Route} route @param {string} key @param {string} title @param {Figures[]} rows */
function breakdown(route, key, title, rows) {
  const earned = (/** @type {Figures} */ row) =>
    Object.entries(row.earned).map(([asset, sum]) => h("div", { title: asset }, `${amount(sum)} ${symbol(asset)}`));
  return card(
    title,
    "",
    table(rows, [
      [
        "Name",
        ({ name }) => h(isExport ? "span" : "a", { href: varied(route, { [key]: name }) }, name || `No ${key}`),
        "name",
      ],
      ["Tasks", (row) => count(row.tasks), "number"],
      ["Failed", failureRate, "number"],
      ["p95", (row) => duration(row.p95Ms), "number extra"],
      ["Earned", (row) => (earned(row).length > 0 ? earned(row) : faint("–")), "number"],
      ["Spent", (row) => (Number(row.spent) > 0 ? dollars(row.spent) : faint("–")), "number extra"],
    ]),
  );
}

/** @param {Route} route @param {Overview} view */
function states({ query: { agent, tenant } }, view) {
  return card(
    "States",
    "",
    table(
      Object.entries(view.states).toSorted((a, b) => b[1] - a[1]),
      [
        [
          "State",
          ([state]) => h(isExport ? "span" : "a", { href: href("tasks", { state, agent, tenant }) }, badge(state)),
        ],
        ["Share", ([state, tasks]) => meter(tasks / view.total.tasks, toneOf(state)), "wide"],
        ["Tasks", ([, tasks]) => count(tasks), "number"],
      ],
    ),
  );
}

/** @param {Overview} view */
function failures(view) {
  if (view.failures.length === 0)
    return card("Failures", "", h("p", { class: "none" }, "No task has failed in this range."));
  return card(
    "Failures",
    "the commonest",
    table(view.failures, [
      ["Skill", ({ agent, skill }) => skillName(agent, skill), "name"],
      ["Cause", ({ code }) => h("code", {}, code)],
      ["Tasks", (row) => count(row.count), "number"],
    ]),
  );
}
