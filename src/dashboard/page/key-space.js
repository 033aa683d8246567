// The key space, coloured by owner and by heat: once to scale, and once with a tile for each shard.

/** @import { Detail, Measure } from "./types.js" */
import { element, position, range, section, spell, weigh } from "./dom.js";

/** None is as red or orange as heat. Further nodes get hues a golden angle apart. */
const PALETTE = ["#4f8fdb", "#62bd84", "#8a62b8", "#3d5266", "#e893c0", "#74d3de", "#a9a43f", "#a9b3c0"];
const GOLDEN_ANGLE = 137.5;
/** Up to this many tiles have room for a name. */
const LABELLED_TILES = 40;
/** In pixels: what all tiles together may take, and the least that one does. */
const TILE_AREA = 90_000;
const SMALLEST_TILE = 7;

/**
 * Each node's colour.
 * @param {Detail} map
 * @returns {Map<string, string>}
 */
export function ownerColours(map) {
  /** @type {(at: number) => string} */
  const colour = (at) => PALETTE[at] ?? `oklch(${[0.66, 0.8, 0.52][at % 3]} 0.12 ${at * GOLDEN_ANGLE})`;
  return new Map(map.overview.nodes.map((node, at) => [node.name, colour(at)]));
}

/**
 * The square root keeps the rest visible beside one hot key.
 * @type {(amount: number, most: number) => string}
 */
function heatColour(amount, most) {
  if (amount === 0) return "";
  const heat = Math.sqrt(amount / most);
  return `oklch(${0.95 - 0.42 * heat} ${0.04 + 0.17 * heat} ${95 - 70 * heat})`;
}

/** @type {(colour: string | undefined, title: string, isMoving: boolean, label?: string) => HTMLElement} */
function patch(colour, title, isMoving, label) {
  const made = element("div", isMoving ? "moving" : "", ...(label ? [element("span", "", label)] : []));
  made.style.backgroundColor = colour ?? "";
  made.title = title;
  return made;
}

/** @type {(amounts: number[]) => number} */
const greatest = (amounts) => amounts.reduce((most, amount) => Math.max(most, amount), 0);

/**
 * @param {Detail} map
 * @param {Measure} by
 * @returns {HTMLElement[]}
 */
export function keySpace(map, by) {
  const { columns } = map;
  if (columns.length === 0) return [];
  const colours = ownerColours(map);
  const most = greatest(columns.map((column) => column[by]));
  const titles = columns.map((it) => `${range(map, it)}\n${it.owner ?? "no owner"}\n${spell(it[by], by)}`);

  /** @type {(name: string, patches: HTMLElement[]) => HTMLElement[]} */
  const strip = (name, patches) => [
    element("span", "", name),
    element("div", `strip ${name.toLowerCase()}`, ...patches),
  ];
  const owners = columns.map((it, at) => patch(colours.get(it.owner ?? ""), titles[at], false));
  const heat = columns.map((it, at) => patch(heatColour(it[by], most), titles[at], false));
  const moves = columns.map((it, at) => patch(undefined, titles[at], it.isMoving));
  const ends = [columns[0].start, columns[columns.length - 1].end].map((it) => element("span", "", position(map, it)));

  const strips = element(
    "div",
    "strips",
    ...strip("Owner", owners),
    ...(map.isMeasured ? strip("Heat", heat) : []),
    ...(map.moveCount > 0 ? strip("Moving", moves) : []),
    element("span", ""),
    element("div", "ends", ...ends),
  );
  return [section("Key space", strips, ...tiles(map, by))];
}

/**
 * @param {Detail} map
 * @param {Measure} by
 * @returns {HTMLElement[]}
 */
function tiles(map, by) {
  const { shards } = map.overview;
  if (shards.length === 0) return [];
  const [colours, moving] = [ownerColours(map), new Set(map.movingShards)];
  const most = greatest(shards.map((shard) => weigh(shard, by)));
  const isLabelled = shards.length <= LABELLED_TILES;
  const side = Math.max(SMALLEST_TILE, Math.min(24, Math.floor(Math.sqrt(TILE_AREA / shards.length))));

  /** @type {(caption: string, colour: (shard: typeof shards[number]) => string | undefined) => HTMLElement} */
  const grid = (caption, colour) => {
    const patches = shards.map((shard) => {
      const title = [shard.id, range(map, shard), shard.owners.join(", "), spell(weigh(shard, by), by)].join("\n");
      return patch(colour(shard), title, moving.has(shard.id), isLabelled ? shard.id : undefined);
    });
    const made = element("div", isLabelled ? "tiles labelled" : "tiles", ...patches);
    made.style.setProperty("--side", `${side}px`);
    return element("figure", "", element("figcaption", "", caption), made);
  };
  const byOwner = grid("Shards in order, by the node that is read", (shard) => colours.get(shard.owners[0]));
  const byHeat = () => grid(`By heat, up to ${spell(most, by)}`, (shard) => heatColour(weigh(shard, by), most));
  return [element("div", "pair", byOwner, ...(map.isMeasured ? [byHeat()] : []))];
}
