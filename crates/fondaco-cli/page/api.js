// Asking the operator's port, or in an exported page the views that it holds.

/** @import { About, Query } from "./types.d.ts" */

const embedded = document.getElementById("views")?.textContent;
/** @type {Record<string, unknown> | null} */
const exported = embedded ? JSON.parse(embedded) : null;
export const isExport = exported !== null;

/** What the whole page shares. The caller's token is for the agents, and lasts only until a reload. */
export const shared = { about: /** @type {About} */ ({ notices: [] }), callerToken: "", onLocked() {} };

/** A view is asked for again after so many times what it took, which bounds what an open console costs. */
const REST = 50;

/** @param {string} token */
export const unlock = (token) => sessionStorage.setItem("token", token);

/** @param {Query} query */
function encode(query) {
  const pairs = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return pairs.length > 0 ? `?${new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]))}` : "";
}

/** The address of a view within the page. @param {string} path @param {Query} query */
export const href = (path, query = {}) => `#/${path}${encode(query)}`;

/** @param {string} path @param {AbortSignal} [signal] @param {string} [body] */
export async function request(path, signal, body) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token") ?? ""}` };
  const response = await fetch(
    `api/${path}`,
    body ? { method: "POST", headers, signal, body } : { headers, signal },
  ).catch(() => {
    throw new Error("The console's server does not answer.");
  });
  if (response.status === 401) shared.onLocked();
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => null))?.error?.message ?? `It answered ${response.status}.`);
}

/** @param {string} view @param {Query} query @param {AbortSignal} [signal] @returns {Promise<any>} */
export async function ask(view, query = {}, signal) {
  if (!exported) return (await request(view + encode(query), signal)).json();
  const found = exported[view + encode({ range: query.range, id: view === "task" ? query.id : null })];
  if (!found) throw new Error("This page does not have that. It holds only the newest tasks.");
  return found;
}

/** @param {unknown} error */
export const wordsOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} millis */
const sleep = (millis) => new Promise((resolve) => setTimeout(resolve, millis));

/**
 * Runs `step` until the view is left, and not while the tab is hidden. It returns the least pause before the next, or
 * `null` to stop. `report` gets each failure, and `null` after a success.
 * @param {AbortSignal} signal @param {(fault: string | null) => void} report @param {() => Promise<number | null>} step
 */
export async function repeat(signal, report, step) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (document.hidden && !isFirst) {
      await sleep(250);
      continue;
    }
    const started = performance.now();
    const [pause, fault] = await step().then(
      (next) => [next, null],
      (error) => [2000, wordsOf(error)],
    );
    if (signal.aborted) return;
    report(typeof fault === "string" ? fault : null);
    if (typeof pause !== "number" || isExport) return;
    await sleep(pause && Math.max(pause, Math.min(REST * (performance.now() - started), 10 * pause)));
  }
}
