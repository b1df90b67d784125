// Numbers, money and times, for people.

/** @param {number} number */
export const count = (number) => number.toLocaleString("en");

/** @param {number} number @param {string} noun */
export const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
export const compact = (number) => number.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null} share */
export function percent(share) {
  if (share === null || Number.isNaN(share)) return "–";
  return share > 0 && share < 0.001
    ? "<0.1%"
    : share.toLocaleString("en", { style: "percent", maximumFractionDigits: 1 });
}

/** Decimal text keeps every digit. @param {string} text */
export const amount = (text) => text.replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en"));

/** @param {string | null} text */
export const dollars = (text) => (text === null ? "–" : `$${amount(text)}`);

/** `USDC` of `USDC on base`. @param {string} asset */
export const symbol = (asset) => asset.replace(/ on \S+$/, "");

/** @param {number | null} millis */
export function duration(millis) {
  if (millis === null) return "–";
  if (millis < 1) return "<1 ms";
  /** @type {[number, string][]} */
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([least]) => millis >= least) ?? [1, "ms"];
  return `${Number((millis / size).toFixed(millis < 100 * size ? 1 : 0))} ${unit}`;
}

/** @param {number} bytes */
export const size = (bytes) => (bytes < 1024 ? some(bytes, "byte") : `${count(Math.round(bytes / 1024))} KiB`);

/** @param {string | number} time */
export const day = (time) => new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });

/** @param {string | number} time @param {"short" | "medium"} timeStyle */
export const clock = (time, timeStyle = "medium") =>
  new Date(time).toLocaleTimeString("en", { timeStyle, hourCycle: "h23" });

/** @param {string | number} time */
export const moment = (time) => `${day(time)}, ${clock(time)}`;

/** @param {{ tenant: string, owner: string }} caller */
export function caller({ tenant, owner }) {
  const name = owner === "*" ? "any trusted caller" : owner || "anonymous";
  return tenant ? `${name} of ${tenant}` : name;
}
