// Placing a graph in columns, with callers to the left of what they call.

/** @typedef {{ from: string, to: string }} Arrow */

/** Past this many columns, each node goes by its shortest way from a root, which is more compact. */
const MOST_COLUMNS = 6;
const SWEEPS = 12;

/** @param {Arrow[]} arrows @param {"from" | "to"} start @returns {(name: string) => string[]} */
export function neighbours(arrows, start) {
  const byStart = Map.groupBy(arrows, (arrow) => arrow[start]);
  return (name) => byStart.get(name)?.map((arrow) => (start === "from" ? arrow.to : arrow.from)) ?? [];
}

/** How many steps each name is from the nearest of `starts`. @param {string[]} starts @param {(name: string) => string[]} next */
export function distances(starts, next) {
  const found = new Map(starts.map((name) => [name, 0]));
  for (const [name, distance] of found)
    for (const other of next(name)) if (!found.has(other)) found.set(other, distance + 1);
  return found;
}

/** Each name's column. @param {string[]} names @param {Arrow[]} arrows */
function ranks(names, arrows) {
  const [callees, callers] = [neighbours(arrows, "from"), neighbours(arrows, "to")];
  const nearest = distances(
    names.filter((name) => callers(name).length === 0),
    callees,
  );
  // What only a cycle leads to is entered at its first name.
  for (const name of names) {
    if (nearest.has(name)) continue;
    for (const [other, distance] of distances([name], (it) => callees(it).filter((next) => !nearest.has(next))))
      nearest.set(other, distance);
  }
  const order = new Map([...nearest.keys()].map((name, at) => [name, at]));
  /** @type {Map<string, number>} */
  const farthest = new Map();
  for (const [name, at] of order) {
    const before = callers(name).filter((caller) => (order.get(caller) ?? 0) < at);
    farthest.set(name, Math.max(-1, ...before.map((caller) => farthest.get(caller) ?? 0)) + 1);
  }
  return Math.max(...farthest.values()) < MOST_COLUMNS ? farthest : nearest;
}

/**
 * The names by column, each near those that it is joined to. A rank of more than `tallest` takes several columns.
 * @param {string[]} names @param {Arrow[]} arrows @param {number} tallest
 */
export function columns(names, arrows, tallest) {
  const rank = ranks(names, arrows);
  const layers = [...Map.groupBy(names, (name) => rank.get(name) ?? 0)]
    .toSorted((a, b) => a[0] - b[0])
    .map(([, layer]) => layer);
  const joined = neighbours([...arrows, ...arrows.map(({ from, to }) => ({ from: to, to: from }))], "from");
  /** @type {Map<string, number>} */
  const height = new Map();
  const settle = (/** @type {string[]} */ layer) =>
    layer.forEach((name, at) => height.set(name, (at + 0.5) / layer.length));
  layers.forEach(settle);
  for (const layer of Array.from({ length: SWEEPS }, () => layers).flat()) {
    // One that is joined to none goes last.
    const pull = new Map(
      layer.map((name) => [
        name,
        joined(name).reduce((sum, it) => sum + (height.get(it) ?? 0), 0) / joined(name).length || 1,
      ]),
    );
    layer.sort((a, b) => (pull.get(a) ?? 0) - (pull.get(b) ?? 0));
    settle(layer);
  }
  return layers.flatMap((layer) => {
    const count = Math.ceil(layer.length / tallest);
    return Array.from({ length: count }, (_, column) => layer.filter((_name, at) => at % count === column));
  });
}
