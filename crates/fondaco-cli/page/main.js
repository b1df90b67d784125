// The frame of the page, and which view is in it.

/** @import { Route } from "./types.d.ts" */
import { ask, href, isExport, shared, unlock, wordsOf } from "./api.js";
import { h, show, svg } from "./dom.js";
import { moment, some } from "./format.js";
import { ledger } from "./ledger.js";
import { mesh } from "./mesh.js";
import { overview } from "./overview.js";
import { empty, notice } from "./parts.js";
import { task } from "./task.js";
import { tasks } from "./tasks.js";
import { tryIt } from "./try.js";

/** Each view's path, title, icon and function. @type {[string, string, string, (route: Route) => void][]} */
const ALL_VIEWS = [
  ["overview", "Overview", "M4 20V11M10 20V4M16 20v-7M22 20V8", overview],
  [
    "tasks",
    "Tasks",
    "M9 6h12M9 12h12M9 18h12M4 6h.1M4 12h.1M4 18h.1",
    (route) => (route.path[1] ? task : tasks)(route),
  ],
  ["try", "Try it", "M7 4l13 8-13 8z", tryIt],
  ["ledger", "Ledger", "M5 3h14v18l-3.5-2-3.5 2-3.5-2L5 21zM9 8h6M9 13h6", ledger],
  ["mesh", "Mesh", "M2 9.5h5v5H2zM17 3h5v5h-5zM17 16h5v5h-5zM7 12l10-6.5M7 12l10 6.5", mesh],
];
const VIEWS = ALL_VIEWS.filter(([path]) => !isExport || path !== "try");
const LOGO = "M2 2h20v20H2zM7 22h10v-9c0-3-3-4.5-5-7-2 2.5-5 4-5 7z";
const THEMES = ["auto", "light", "dark"];

const root = h("main", { tabindex: -1 });
const [navigation, notices, whereabouts] = [h("nav", { "aria-label": "Views" }), h("div"), h("p")];
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
}

function navigate() {
  if (location.hash.startsWith("#token=")) return void start();
  const [address, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const named = address.split("/")[0] || (shared.about.hasStore === false ? "mesh" : "");
  const [name, title, , view] = VIEWS.find(([path]) => path === named) ?? VIEWS[0];
  const [path, query] = [[name, ...address.split("/").slice(1)], Object.fromEntries(new URLSearchParams(search))];
  const links = VIEWS.map(([to, words, icon], at) =>
    h(
      "a",
      { href: href(to), "aria-current": to === name && "page", "aria-keyshortcuts": at + 1 },
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon })),
      words,
    ),
  );
  show(navigation, links);
  document.title = `${title} · Fondaco`;
  leave();
  view({ root, path, query, signal: leaving.signal });
  if (root.dataset.path !== address) scrollTo(0, 0);
  if (root.dataset.path !== undefined && document.activeElement === document.body) root.focus({ preventScroll: true });
  root.dataset.path = address;
}

function askForToken() {
  leave();
  const input = h("input", { type: "password", "aria-label": "Token", required: true, pattern: "\\s*[!-~]+\\s*" });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    unlock(input.value.trim());
    void start();
  };
  const form = h("form", { class: "row", onsubmit: submit }, input, h("button", { class: "primary" }, "Open"));
  const advice = "Open the link that Fondaco printed when it started, or enter operator.token from fondaco.toml.";
  show(
    root,
    empty(sessionStorage.getItem("token") ? "That token is not the one" : "The console needs its token", advice, form),
  );
  input.focus();
}

async function start() {
  const [, token] = location.hash.match(/^#token=(\w+)/) ?? [];
  if (token) unlock(token);
  if (location.hash.startsWith("#token=")) history.replaceState(null, "", href(""));
  const { signal } = leaving;
  try {
    shared.about = await ask("about");
  } catch (error) {
    return signal.aborted || show(root, notice(wordsOf(error), "bad"));
  }
  const { notices: faults, exportedAt, version } = shared.about;
  const list = h(
    "ul",
    {},
    faults.map((fault) => h("li", {}, fault)),
  );
  const summary = h("summary", {}, `${some(faults.length, "thing")} could not be read. The rest is shown.`);
  show(notices, faults.length > 0 && h("details", { class: "notice waiting", open: faults.length < 4 }, summary, list));
  show(whereabouts, exportedAt ? `Exported ${moment(exportedAt)}` : `Version ${version}`);
  navigate();
}

function themeButton() {
  const button = h("button", { type: "button", class: "small" });
  const wear = (/** @type {string} */ theme) => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  wear((!isExport && localStorage.getItem("theme")) || THEMES[0]);
  button.addEventListener("click", () => {
    const next = THEMES[(THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1) % THEMES.length];
    wear(next);
    if (!isExport) localStorage.setItem("theme", next);
  });
  return button;
}

addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const view = VIEWS[Number(event.key) - 1];
  if (view) location.hash = href(view[0]);
  if (event.key === "/") {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});
addEventListener("hashchange", navigate);
shared.onLocked = askForToken;

const logo = svg(
  "svg",
  { viewBox: "0 0 24 24", "aria-hidden": "true" },
  svg("path", { d: LOGO, "fill-rule": "evenodd" }),
);
show(
  document.body,
  h("button", { class: "skip", onclick: () => root.focus() }, "Skip to the content"),
  h(
    "aside",
    { class: "side" },
    h("div", { class: "brand" }, logo, "Fondaco"),
    navigation,
    h("footer", {}, themeButton(), whereabouts),
  ),
  h("div", { class: "content" }, notices, root),
);
void start();
