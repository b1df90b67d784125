// The graph of declared and observed calls. Choosing an application leaves only those that it concerns.

/** @import { Application, Edge, Mesh, Route } from "./types.d.ts" */
import { href } from "./api.js";
import { h, svg } from "./dom.js";
import { count, dollars, duration, percent, some } from "./format.js";
import { columns, distances, neighbours } from "./layout.js";
import { badge, card, facts, faint, table } from "./parts.js";

/** A node's size, the room from one to the next, and how many characters fit. */
const ROOMY = { width: 172, height: 52, across: 268, down: 76, letters: 20 };
const DENSE = { width: 124, height: 20, across: 160, down: 23, letters: 17 };
const [MOST_ROOMY, USUAL_WIDTH, MARGIN, FAILING] = [14, 1080, 16, 0.05];

/** @param {string} name */
const linkTo = (name) => href("mesh", { application: name });

/** @param {Edge} edge */
function kindOf({ isDeclared, calls, unverified }) {
  if (calls === unverified) return isDeclared ? "declared" : "stranger";
  return isDeclared ? "observed" : "undeclared";
}

/** @param {Route} route @param {Mesh} view */
export function graph({ query: { application } }, view) {
  const { nodes, edges, omitted } = view.graph;
  const chosen = nodes.find(({ name }) => name === application);
  const keys = [
    ["observed", "Declared and seen"],
    ["declared", "Only declared"],
    ["undeclared", "Only seen"],
    ["stranger", "A stranger's word"],
  ];
  const legend = h(
    "div",
    { class: "legend" },
    keys.map(([kind, words]) =>
      h("span", {}, svg("svg", { width: 22, height: 8 }, svg("path", { class: `edge ${kind}`, d: "M0 4H22" })), words),
    ),
    h("span", {}, h("i", { class: "no-snapshot" }), "No snapshot"),
    h("span", { class: "key bad" }, `Over ${percent(FAILING)} failed`),
  );
  if (!chosen) {
    const aside = `${some(nodes.length, "application")}, ${some(edges.length, "link")}${omitted ? `, and ${count(omitted)} more strangers` : ""}`;
    return card("Calls", `${aside}. Choose one to see what depends on it.`, legend, drawing(nodes, edges, view));
  }
  const vouched = edges.filter((edge) => kindOf(edge) !== "stranger");
  const above = distances([chosen.name], neighbours(vouched, "to"));
  const near = edges.filter(({ from, to }) => [from, to].includes(chosen.name) || (above.has(from) && above.has(to)));
  const shown = new Set([chosen.name, ...near.flatMap(({ from, to }) => [from, to])]);
  return [
    card(
      `Around ${chosen.name}`,
      h("a", { href: href("mesh") }, "Show all"),
      legend,
      drawing(
        nodes.filter(({ name }) => shown.has(name)),
        near,
        view,
        chosen.name,
      ),
    ),
    h("div", { class: "split reversed" }, about(chosen, view, above.size - 1), calls(chosen.name, near)),
  ];
}

/** @param {Application[]} nodes @param {Edge[]} edges @param {Mesh} view @param {string} [chosen] */
function drawing(nodes, edges, { health }, chosen) {
  const box = nodes.length > MOST_ROOMY ? DENSE : ROOMY;
  const layout = columns(
    nodes.map(({ name }) => name),
    edges.filter(({ from, to }) => from !== to),
    Math.max(24, nodes.length / 2.5),
  );
  const step = Math.max(box.across, Math.min(ROOMY.across, (USUAL_WIDTH - box.width) / (layout.length - 1)));
  const rows = Math.max(...layout.map((column) => column.length));
  const places = new Map(
    layout.flatMap((column, across) =>
      column.map((name, down) => [
        name,
        { x: MARGIN + across * step, y: MARGIN + (((down + 0.5) * rows) / column.length - 0.5) * box.down },
      ]),
    ),
  );
  const placeOf = (/** @type {string} */ name) => places.get(name) ?? { x: 0, y: 0 };
  const hasReturn = edges.some(({ from, to }) => placeOf(from).x >= placeOf(to).x);
  const paths = edges.map((edge) => {
    const words = `${edge.from} → ${edge.to}: ${some(edge.calls, "call")}`;
    const { d, middle } = curve(placeOf(edge.from), placeOf(edge.to), box);
    return svg(
      "g",
      {},
      svg("path", { class: `edge ${kindOf(edge)}`, d, "marker-end": "url(#arrow)" }, svg("title", {}, words)),
      box === ROOMY && edge.calls > 0 && svg("text", { class: "calls", ...middle }, count(edge.calls)),
    );
  });
  const canvas = svg("svg", {
    class: `graph ${box === DENSE ? "dense" : ""} ${edges.length > 60 ? "crowded" : ""}`,
    role: "group",
    "aria-label": "Applications",
  });
  /** @param {string | null} name */
  const highlight = (name) => {
    const touching = new Set(edges.filter(({ from, to }) => from === name || to === name));
    const names = new Set([name, ...[...touching].flatMap(({ from, to }) => [from, to])]);
    canvas.classList.toggle("pointed", name !== null);
    edges.forEach((edge, at) => paths[at].classList.toggle("lit", touching.has(edge)));
    for (const [other, element] of boxes) element.classList.toggle("lit", names.has(other));
  };
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const boxes = new Map(
    layout.flat().map((name) => {
      const { version, isStranger } = byName.get(name) ?? nodes[0];
      const { executions = 0, failureRate = null } = Object.hasOwn(health, name) ? health[name] : {};
      const note = isStranger
        ? "unverified"
        : executions
          ? `${some(executions, "run")} · ${percent(failureRate)} failed`
          : "no runs seen";
      const kinds = [
        version === null && "no-snapshot",
        name === chosen && "chosen",
        (failureRate ?? 0) > FAILING && "failing",
      ];
      const [on, off, { x, y }] = [() => highlight(name), () => highlight(null), placeOf(name)];
      return [
        name,
        svg(
          "a",
          {
            href: linkTo(name),
            class: ["node", ...kinds.filter(Boolean)].join(" "),
            "aria-label": name,
            onpointerenter: on,
            onfocus: on,
            onpointerleave: off,
            onblur: off,
          },
          svg("title", {}, `${name}: ${note}`),
          svg("rect", { x, y, width: box.width, height: box.height, rx: box === DENSE ? 4 : 8 }),
          (failureRate ?? 0) > FAILING &&
            svg("circle", { cx: x + box.width - (box === DENSE ? 8 : 13), cy: y + (box === DENSE ? 10 : 17), r: 3.5 }),
          svg(
            "text",
            { x: x + (box === DENSE ? 7 : 12), y: y + (box === DENSE ? 14 : 22) },
            name.length > box.letters ? `${name.slice(0, box.letters - 1)}…` : name,
          ),
          box === ROOMY && svg("text", { class: "note", x: x + 12, y: y + 39 }, note),
        ),
      ];
    }),
  );
  const width = 2 * MARGIN + (layout.length - 1) * step + box.width + (hasReturn ? 24 : 0);
  const height = 2 * MARGIN + (rows - 1) * box.down + box.height + (hasReturn && box === ROOMY ? 44 : 0);
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      viewBox: "0 0 8 8",
      refX: 8,
      refY: 4,
      markerWidth: 7,
      markerHeight: 7,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    svg("path", { d: "M0 0L8 4L0 8z" }),
  );
  canvas.setAttribute("viewBox", `0 0 ${width} ${height}`);
  canvas.style.setProperty("--width", `${width}px`);
  canvas.append(svg("defs", {}, arrow), ...paths, ...boxes.values());
  return h("div", { id: "graph", class: "scroller" }, canvas);
}

/** @param {{ x: number, y: number }} from @param {{ x: number, y: number }} to @param {typeof ROOMY} box */
function curve(from, to, { width, height }) {
  const [y1, y2] = [from.y + height / 2, to.y + height / 2];
  /** @type {number[][]} */
  let points = [
    [from.x + width, y1],
    [(from.x + width + to.x) / 2, y1],
    [(from.x + width + to.x) / 2, y2],
    [to.x, y2],
  ];
  if (from.x === to.x)
    points = [
      [from.x + width, y1 - 4],
      [from.x + width + 36, y1 - 12],
      [to.x + width + 36, y2 + 12],
      [to.x + width, y2 + 4],
    ];
  // A call back to an earlier column goes under the nodes.
  if (from.x > to.x) {
    const [x1, x2] = [from.x + width / 2, to.x + width / 2];
    points = [
      [x1, from.y + height],
      [x1, from.y + 2.1 * height],
      [x2, to.y + 2.1 * height],
      [x2, to.y + height],
    ];
  }
  const [x, y] = [0, 1].map(
    (axis) => (points[0][axis] + 3 * points[1][axis] + 3 * points[2][axis] + points[3][axis]) / 8,
  );
  return { d: `M${points[0]}C${points.slice(1).join(" ")}`, middle: { x, y: y + 4 } };
}

/** @param {Application} node @param {Mesh} view @param {number} dependents */
function about({ name, version, skills, isStranger }, view, dependents) {
  const health = Object.hasOwn(view.health, name) && view.health[name];
  return card(
    name,
    isStranger && badge("unverified"),
    facts([
      ["Snapshot", version === null ? "None" : `Version ${version}`],
      ["Skills", skills.join(", ")],
      [
        "If it fails",
        dependents > 0 ? `${some(dependents, "application")} may fail with it` : "No other application depends on it",
      ],
      ["Runs", health && `${count(health.executions)}, of which ${percent(health.failureRate)} failed`],
      ["p95", health && duration(health.p95Ms)],
      ["Spent", health && dollars(health.spend)],
    ]),
  );
}

/** @param {string} name @param {Edge[]} edges */
function calls(name, edges) {
  const own = edges.filter(({ from, to }) => from === name || to === name);
  if (own.length === 0)
    return card("Links", "", h("p", { class: "none" }, "It neither calls nor is called by another application."));
  const end = (/** @type {string} */ it) => (it === name ? faint(it) : h("a", { href: linkTo(it) }, it));
  return card(
    "Links",
    "",
    table(own, [
      ["Link", ({ from, to }) => [end(from), " → ", end(to)]],
      ["From skills", ({ workflows }) => workflows.join(", "), "name extra"],
      ["As", ({ tools }) => tools.join(", "), "name extra"],
      ["Declared", ({ isDeclared, isDangling }) => (isDangling ? "Yes, dangling" : isDeclared ? "Yes" : "No")],
      [
        "Calls",
        (edge) => [count(edge.calls), edge.unverified > 0 && faint(` (${count(edge.unverified)} unverified)`)],
        "number",
      ],
    ]),
  );
}
