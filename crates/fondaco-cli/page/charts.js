// Charts over time. The plot is stretched to its box, so labels are HTML and keep their size in any window.

import { h, show, svg } from "./dom.js";
import { clock, day } from "./format.js";

/** @typedef {{ name: string, tone: string, values: (number | null)[] }} Series */
/** @typedef {{ startMs: number, stepMs: number }} Axis */

const [SLOT, HEIGHT, TICKS] = [10, 100, 4];

/** The least round number that is no less than `most`, and whose half is round too. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  return power * ([1, 1.2, 1.6, 2, 4, 6, 8, 10].find((factor) => factor * power >= most) ?? 10);
}

/** @param {Series[]} series @param {(value: number) => number} scale */
function bars(series, scale) {
  return series[0].values.map((_, at) => {
    let top = HEIGHT;
    return series.map(({ tone, values }) => {
      // A few failures among many tasks must still show.
      const height = values[at] ? Math.max(scale(values[at]), 1) : 0;
      top -= height;
      return height > 0 && svg("rect", { class: tone, x: at * SLOT + 1, y: top, width: SLOT - 2, height });
    });
  });
}

/** @param {Series[]} series @param {(value: number) => number} scale */
function lines(series, scale) {
  return series.map(({ tone, values }) => {
    const points = values.map((value, at) => {
      if (value === null) return "";
      const point = `${(at + 0.5) * SLOT} ${HEIGHT - scale(value)}`;
      return (values[at - 1] ?? null) === null ? `M${point}m-2 0h4m-2 0` : `L${point}`;
    });
    return svg("path", { class: `line ${tone}`, d: points.join("") });
  });
}

/**
 * Pointing at it, or the arrow keys, put one step's values in the legend.
 * @param {"bars" | "lines"} kind @param {string} label @param {Axis} axis @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function chart(kind, label, { startMs, stepMs }, series, format) {
  const steps = series[0].values.length;
  const columns = series[0].values.map((_, at) => series.map(({ values }) => values[at] ?? 0));
  const most = Math.max(
    ...columns.map((values) => (kind === "bars" ? values.reduce((a, b) => a + b) : Math.max(...values))),
  );
  const top = ceiling(columns.flat().every(Number.isInteger) ? Math.max(most, 2) : most);
  const timeAt = (/** @type {number} */ at) => startMs + at * stepMs;
  const tick = (/** @type {number} */ at) =>
    steps * stepMs > 86_400_000 ? day(timeAt(at)) : clock(timeAt(at), "short");

  const [legend, cursor] = [
    h("div", { class: "legend", "aria-live": "polite" }),
    svg("rect", { class: "cursor", height: HEIGHT }),
  ];
  /** @type {number | null} */
  let pointed = null;
  const point = (/** @type {number | null} */ step) => {
    const at = (pointed = step === null ? null : Math.max(0, Math.min(steps - 1, step)));
    cursor.setAttribute("x", String((at ?? 0) * SLOT));
    cursor.setAttribute("width", String(at === null ? 0 : SLOT));
    const keys = series.map(({ name, tone, values }) =>
      h(
        "span",
        { class: `key ${tone}` },
        name,
        at !== null && h("b", {}, values[at] === null ? "–" : format(values[at])),
      ),
    );
    show(legend, keys, at !== null && h("time", {}, `${day(timeAt(at))}, ${clock(timeAt(at), "short")}`));
  };
  point(null);

  const marks = (kind === "bars" ? bars : lines)(series, (value) => (value / top) * HEIGHT);
  const rules = svg("path", {
    class: "rules",
    d: [0, 0.5, 1].map((at) => `M0 ${at * HEIGHT}H${steps * SLOT}`).join(""),
  });
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${steps * SLOT} ${HEIGHT}`, preserveAspectRatio: "none" },
    rules,
    cursor,
    marks,
  );
  const plot = h(
    "div",
    { id: `chart-${label.replaceAll(" ", "-")}`, class: "plot", tabindex: 0, role: "img", "aria-label": label },
    drawing,
  );
  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    point(Math.floor(((event.clientX - left) / width) * steps));
  });
  plot.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight")
      point(pointed === null ? steps : pointed + (key === "ArrowLeft" ? -1 : 1));
  });
  for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => point(null));
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "scale" },
      [top, top / 2].map((value) => h("span", {}, format(value))),
      h("span", {}, "0"),
    ),
    plot,
    h(
      "div",
      { class: "times" },
      Array.from({ length: TICKS }, (_, at) => h("span", {}, tick((at * steps) / TICKS))),
    ),
    legend,
  );
}

/** A bar for a share of a whole. @param {number} share @param {string} tone */
export const meter = (share, tone) => h("span", { class: `meter ${tone}`, "--share": `${share * 100}%` });
