// Ledger: payments, balances, pending settlements and refunds owed.

/** @import { Ledger, Payment, Route } from "./types.d.ts" */
import { href, isExport } from "./api.js";
import { h, show } from "./dom.js";
import { amount, caller, count, moment, some, symbol } from "./format.js";
import * as parts from "./parts.js";

/** Each total's name, its title, and what to do about its payments. Those with a tone need the operator. */
const TOTALS = [
  { name: "earned", title: "Earned" },
  { name: "pending", title: "Pending", advice: "fondaco ledger reconcile" },
  { name: "refundsOwed", title: "Refunds owed", tone: "bad", advice: "fondaco ledger refund ID" },
  {
    name: "review",
    title: "For review",
    tone: "waiting",
    advice: "fondaco ledger keep ID  # or: fondaco ledger refund ID",
  },
  { name: "spent", title: "Paid to others" },
  { name: "credited", title: "Credited", isRare: true },
  { name: "refunded", title: "Refunded", isRare: true },
  { name: "unresolved", title: "Unresolved", tone: "waiting", advice: "fondaco ledger reconcile", isRare: true },
];

/** @param {Route} route */
export function ledger(route) {
  const pickers = parts.scopePickers(route);
  const body = parts.live(route, "ledger", route.query, (/** @type {Ledger} */ view) => {
    pickers.offer(view.choices);
    if (view.payments.length === 0 && Object.keys(route.query).length === 0) {
      const advice = "Give a skill a price in fondaco.toml, and say under [payments] where the money goes.";
      return parts.empty("No payments yet", advice, parts.command('price = "$0.05"'));
    }
    return [
      totals(route, view),
      h("div", { class: view.balances.count > 0 ? "split" : "" }, payments(route, view), balances(view)),
    ];
  });
  show(
    route.root,
    parts.heading("Ledger", parts.searchBox(route, "Payment, transaction or task id"), pickers.selects),
    body,
  );
}

/** @param {Route} route @param {Ledger} view */
function totals(route, view) {
  const tiles = TOTALS.filter(({ name, isRare }) => !isRare || view.totals[name]).map(({ name, title, tone }) => {
    const assets = Object.entries(view.totals[name] ?? {});
    const sums = assets.map(([asset, [, sum]]) =>
      h("div", { title: asset }, amount(sum), " ", h("small", {}, assets.length > 1 ? asset : symbol(asset))),
    );
    const number = assets.reduce((all, [, [more]]) => all + more, 0);
    const tile = parts.stat(
      title,
      number > 0 ? sums : parts.faint("0.00"),
      some(number, "payment"),
      number > 0 ? tone : "",
    );
    const isChosen = route.query.state === name;
    return isExport
      ? tile
      : h(
          "a",
          {
            id: `total-${name}`,
            href: parts.varied(route, { state: isChosen ? null : name }),
            "aria-current": isChosen && "true",
          },
          tile,
        );
  });
  return h("div", { class: "stats" }, tiles);
}

/** @param {Route} route @param {Ledger} view */
function payments(route, view) {
  const { state, search } = route.query;
  const chosen = TOTALS.find(({ name }) => name === state);
  // An exported page has one list, whatever is asked for.
  const rows = view.payments.filter(({ id }) => !isExport || !search || id === search);
  const all = Object.keys(route.query).length > 0 && h("a", { href: href("ledger") }, "Show all");
  if (rows.length === 0)
    return parts.card(chosen?.title ?? "Payments", all, h("p", { class: "none" }, "No payment fits."));
  const list = h(
    "ul",
    { class: "payments" },
    rows.map((row) => h("li", {}, payment(row, rows.length === 1))),
  );
  return parts.card(chosen?.title ?? "Payments", all, list, parts.pager(route, view.next, "payments"));
}

/** @param {Payment} it @param {boolean} open */
function payment(it, open) {
  const id = (/** @type {string} */ text) => text && h("span", { class: "id" }, text);
  const isOurs = ["signed", "spent"].includes(it.stage);
  const total = { "refund-owed": "refundsOwed", review: "review", settling: "pending", signed: "unresolved" }[it.stage];
  const advice = TOTALS.find(({ name }) => name === total)?.advice;
  return h(
    "details",
    { id: `payment-${it.id}`, open },
    h(
      "summary",
      { id: `summary-${it.id}` },
      h(
        "span",
        { class: "what" },
        it.resource.replace(/^a2a:/, "").replace(/^([\w.-]+)\//, "$1 / ") || "Grant",
        parts.faint(isOurs ? " paid by us" : ` ${caller(it)}`),
      ),
      h("time", { class: "faint extra" }, moment(it.at)),
      parts.badge(it.stage),
      h("b", { class: "number" }, isOurs && "−", amount(it.amount), " ", parts.faint(symbol(it.asset))),
    ),
    parts.facts([
      ["Payment", id(it.id)],
      ["Task", it.task && parts.taskLink(it.task)],
      ["Made", moment(it.at)],
      ["Asset", it.asset],
      ["Scheme", it.scheme],
      ["Payer", id(it.payer)],
      ["Paid to", it.scheme !== "prepaid" && id(it.payTo)],
      ["Transaction", id(it.transaction)],
      ["Refund", id(it.refund)],
      ["Note", it.note],
      [
        "Usage",
        Object.entries(it.usage)
          .map(([unit, used]) => `${count(used)} ${unit}`)
          .join(", "),
      ],
      ["To do", advice && parts.command(advice.replaceAll("ID", it.id))],
    ]),
  );
}

/** @param {Ledger} view */
function balances({ balances: { count: all, largest } }) {
  return (
    all > 0 &&
    parts.card(
      "Prepaid balances",
      all > largest.length && `the largest of ${count(all)}`,
      parts.table(largest, [
        ["Caller", caller, "name"],
        [
          "Balance",
          (row) => h("span", { title: row.asset }, amount(row.amount), " ", parts.faint(symbol(row.asset))),
          "number",
        ],
      ]),
    )
  );
}
