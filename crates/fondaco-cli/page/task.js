// One task: its live timeline, its caller, payments, calls and webhooks, and canceling it.

/** @import { Route, Task } from "./types.d.ts" */
import { ask, href, isExport, repeat, request, shared, wordsOf } from "./api.js";
import { h, show } from "./dom.js";
import { tokenField } from "./form.js";
import { amount, caller, dollars, duration, moment, some } from "./format.js";
import { badge, card, facts, faint, heading, notice, skillName } from "./parts.js";
import { Timeline } from "./timeline.js";

/** How many pages of a long log are read before the operator is asked. */
const PAGES = 8;

/** @param {Route} route */
export function task({ root, path: [, id], signal }) {
  const [head, status, more, side, timeline] = [
    h("div"),
    h("div"),
    h("div"),
    h("div", { class: "stack" }),
    new Timeline(),
  ];
  const body = h("div", { class: "split", hidden: true }, card("Timeline", "", timeline.element, more), side);
  const [cancel, dialog] = canceling(id);
  let [after, behind, last] = [0, 0, ""];
  const follow = () =>
    repeat(
      signal,
      (fault) => show(status, fault && notice(fault, "bad")),
      async () => {
        /** @type {Task} */
        const view = await ask("task", { id, after }, signal);
        view.events.forEach((event) => timeline.add(event));
        const standing = JSON.stringify({
          ...view,
          events: null,
          through: null,
          length: view.webhooks.length && view.length,
        });
        if (standing !== last) {
          show(
            head,
            heading([skillName(view.agent, view.skill), badge(view.state)], view.isOpen && !isExport && cancel),
          );
          show(side, details(view));
        }
        [after, last, body.hidden] = [view.through, standing, false];
        behind = after < view.length ? behind + 1 : 0;
        const rest = `${some(view.length - after, "more event")}`;
        const onward = h(
          "button",
          {
            onclick: () => {
              show(more);
              void follow();
            },
          },
          `Show ${rest}`,
        );
        if (behind > 0 && (isExport || behind % PAGES === 0)) {
          show(more, h("footer", {}, isExport ? faint(`${rest} are not in this page.`) : onward));
          return null;
        }
        if (behind > 0) return 0;
        return view.isOpen ? 300 : 3000;
      },
    );
  show(root, h("a", { class: "back", href: href("tasks") }, "← Tasks"), head, status, body, dialog);
  void follow();
}

/** The button, and the dialog that it opens. @param {string} id */
function canceling(id) {
  const [status, dialog] = [h("div"), h("dialog", { "aria-label": "Cancel this task?" })];
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const sent = request("cancel", undefined, JSON.stringify({ id, token: shared.callerToken }));
    await sent.then(
      () => dialog.close(),
      (error) => show(status, notice(wordsOf(error), "bad")),
    );
  };
  dialog.append(
    h(
      "form",
      { class: "stack", onsubmit: submit },
      h("h2", {}, "Cancel this task?"),
      h("p", {}, "Its work stops, and its caller sees it as canceled. This cannot be undone."),
      !shared.about.isInServer &&
        tokenField(`The cancel goes to ${shared.about.server}, which takes it only from the task's owner.`),
      status,
      h(
        "div",
        { class: "row end" },
        h("button", { type: "button", onclick: () => dialog.close() }, "Keep it"),
        h("button", { class: "danger" }, "Cancel it"),
      ),
    ),
  );
  return [h("button", { id: "cancel", onclick: () => dialog.showModal() }, "Cancel task"), dialog];
}

/** @param {Task} view */
function details(view) {
  const { id, origin, calls, payments, webhooks, tenant, owner } = view;
  const tree = (origin || calls.length > 0) && h("a", { href: href("mesh/trees", { id }) }, "Execution tree");
  return [
    card(
      "Details",
      tree,
      facts([
        ["Execution", h("span", { class: "id" }, id)],
        ["Caller", h(isExport ? "span" : "a", { href: href("tasks", { tenant, owner }) }, caller(view))],
        [
          "Called by",
          origin && [skillName(origin.application, origin.workflow), " ", !origin.verified && badge("unverified")],
        ],
        ["Started", moment(view.startedAt)],
        ["Took", !view.isOpen && duration(view.durationMs)],
        ["Cause", view.code && h("code", {}, view.code)],
        ["Spent", Number(view.spend) > 0 && dollars(view.spend)],
      ]),
    ),
    payments.map((payment) =>
      card(
        "Payment",
        h("a", { href: href("ledger", { search: payment.id }) }, "In the ledger"),
        facts([
          ["Amount", `${amount(payment.amount)} ${payment.asset}`],
          ["Stage", badge(payment.stage)],
          ["Scheme", payment.scheme],
          ["Payer", payment.payer && h("span", { class: "id" }, payment.payer)],
          ["Receipt", h("span", { class: "id" }, payment.transaction || payment.id)],
          ["Note", payment.note],
        ]),
      ),
    ),
    calls.length > 0 &&
      card(
        "Calls",
        "",
        h(
          "ul",
          { class: "items" },
          calls.map((call) =>
            h(
              "li",
              {},
              skillName(call.application, call.start),
              badge(call.status),
              faint([duration(call.durationMs), dollars(call.cost), call.code].filter(Boolean).join(" · ")),
            ),
          ),
        ),
      ),
    webhooks.length > 0 &&
      card(
        "Webhooks",
        "",
        h(
          "ul",
          { class: "items" },
          webhooks.map(({ receiver, delivered, failures, nextAt }) =>
            h(
              "li",
              {},
              h("span", { class: "id" }, receiver),
              badge(failures > 0 ? "retrying" : delivered < view.length ? "sending" : "up-to-date"),
              faint(
                `At event ${delivered} of ${view.length}`,
                failures > 0 && `, after ${some(failures, "failure")}`,
                nextAt && `. Next try ${moment(nextAt)}`,
              ),
            ),
          ),
        ),
      ),
  ];
}
