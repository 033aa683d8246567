// The parts of a map's page that are words and tables.

/** @import { Amounts, Detail, Measure } from "./types.js" */
import { bytes, element, figure, position, range, section, table, weigh } from "./dom.js";
import { ownerColours } from "./key-space.js";

const LISTED_SHARDS = 8;
const FIGURES = [" Keys", " Size", " Reads/s", " Writes/s"];

/** @type {(it: Partial<Amounts>) => string[]} */
const figures = (it) => [figure(it.keys), bytes(it.bytes), figure(it.readsPerSecond), figure(it.writesPerSecond)];

/** @type {(names: string[]) => string} */
const few = (names) =>
  names.length > 5 ? `${names.slice(0, 5).join(", ")} and ${names.length - 5} more` : names.join(", ");

/**
 * @param {Detail} map
 * @returns {HTMLElement}
 */
export function tasks(map) {
  const items = map.tasks.map(({ text, command }) =>
    element("li", "", text, ...(command ? [element("code", "", command)] : [])),
  );
  const idle = map.verdict === "Ready" ? "Nothing." : "Nothing: it goes on by itself.";
  return section("What to do next", items.length > 0 ? element("ul", "tasks", ...items) : element("p", "quiet", idle));
}

/**
 * @param {Detail} map
 * @returns {HTMLElement[]}
 */
export function migration(map) {
  if (map.steps.length === 0) return [];
  const steps = map.steps.map(({ name, state }) => {
    const step = element(
      "li",
      state,
      name.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`),
    );
    if (state === "active") step.ariaCurrent = "step";
    return step;
  });
  const waiting = map.waitingFor.length > 0 ? [element("span", "quiet", `Waiting for ${few(map.waitingFor)}`)] : [];
  const rows = map.moves.map((move) => [
    range(map, move),
    move.from.join(", ") || "new",
    move.to.join(", ") || "discarded",
  ]);
  const more = map.moveCount - rows.length;
  return [
    section(
      "Migration",
      element("ol", "steps", ...steps),
      element("p", "copy", ...progress(map), ...waiting),
      ...(rows.length > 0 ? [table(["Moving", "From", "To"], rows)] : []),
      ...(more > 0 ? [element("p", "quiet", `And ${figure(more)} more.`)] : []),
    ),
  ];
}

/**
 * @param {Detail} map
 * @returns {HTMLElement[]}
 */
function progress({ progress }) {
  if (!progress) return [];
  const { bytesDone, bytesTotal, secondsLeft } = progress;
  if (bytesDone >= bytesTotal) return [element("span", "", `${bytes(bytesDone)} copied`)];
  const bar = Object.assign(element("progress", ""), { max: bytesTotal, value: bytesDone });
  const left = secondsLeft === undefined ? "" : `, ${figure(secondsLeft)} s left`;
  return [bar, element("span", "", `${bytes(bytesDone)} of ${bytes(bytesTotal)}${left}`)];
}

/**
 * @param {Detail} map
 * @param {Measure} by
 * @returns {HTMLElement[]}
 */
export function nodes(map, by) {
  const { nodes, imbalance } = map.overview;
  if (nodes.length === 0) return [];
  const colours = ownerColours(map);
  const most = Math.max(1, ...nodes.map((node) => weigh(node, by)));
  const rows = nodes.map((node, at) => {
    const { share, shards, sync, message } = map.members[at];
    const [swatch, bar] = [element("i", "swatch"), element("i", "bar")];
    for (const { style } of [swatch, bar]) style.backgroundColor = colours.get(node.name) ?? "";
    bar.style.width = `${(100 * weigh(node, by)) / most}%`;
    const state = element("span", sync === "in sync" ? "sync" : "sync bad", sync);
    const name = element("span", "", swatch, node.name);
    const placed = [share, map.placement === "Ring" ? "–" : figure(shards)];
    if (!map.isMeasured) return [name, ...placed];
    const said = element("div", "", state, ...(message ? [element("small", "", message)] : []));
    return [name, said, ...placed, ...figures(node), bytes(node.freeBytes), element("div", "gauge", bar)];
  });
  const placed = [" Positions", " Shards"];
  const header = ["Node", ...(map.isMeasured ? ["Sync", ...placed, ...FIGURES, " Free", `By ${by}`] : placed)];
  const times = imbalance[by]?.toFixed(2);
  const note = times ? [element("p", "quiet", `By ${by}, the busiest has ${times} times its fair share.`)] : [];
  return [section("Nodes", table(header, rows), ...note)];
}

/**
 * @param {Detail} map
 * @param {Measure} by
 * @returns {HTMLElement[]}
 */
export function hotSpots(map, by) {
  const { shards, hotKeys } = map.overview;
  const top = shards.filter((it) => weigh(it, by) > 0).sort((a, b) => weigh(b, by) - weigh(a, by));
  const shardRows = top.slice(0, LISTED_SHARDS).map((it) => [it.id, few(it.owners), ...figures(it)]);
  const keyRows = hotKeys.map((it) => [
    position(map, it.position),
    it.shard ?? "–",
    it.node,
    figure(it.requestsPerSecond),
  ]);
  const sections = [
    ...(shardRows.length > 0
      ? [section(`Top shards by ${by}`, table(["Shard", "Owners", ...FIGURES], shardRows))]
      : []),
    ...(keyRows.length > 0 ? [section("Hot keys", table(["Position", "Shard", "Node", " Requests/s"], keyRows))] : []),
  ];
  return [element("div", "pair", ...sections)];
}
