// Elements and figures. Text only ever becomes a text node, so nothing from a cluster is markup.

/** @import { Amounts, Bound, Detail, Measure, Range } from "./types.js" */
/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} title
 * @param {Child[]} children
 * @returns {HTMLElement}
 */
export function section(title, ...children) {
  const made = element("section", "", element("h3", "", title), ...children);
  made.ariaLabel = title;
  return made;
}

/**
 * @param {string[]} header A name that starts with a space is that of a column of figures.
 * @param {Child[][]} rows
 * @returns {HTMLElement}
 */
export function table(header, rows) {
  /** @type {(tag: "th" | "td", cells: Child[]) => HTMLElement} */
  const row = (tag, cells) =>
    element("tr", "", ...cells.map((cell, at) => element(tag, header[at].startsWith(" ") ? "figure" : "", cell)));
  const body = element("tbody", "", ...rows.map((cells) => row("td", cells)));
  return element("div", "table", element("table", "", element("thead", "", row("th", header)), body));
}

/** @type {(number: number | undefined) => string} */
export const figure = (number) => (number === undefined ? "–" : Math.round(number).toLocaleString("en"));

/**
 * @param {number | null | undefined} count
 * @returns {string}
 */
export function bytes(count) {
  if (count === null || count === undefined) return "–";
  const power = Math.floor(Math.log2(Math.max(count, 1)) / 10);
  return power === 0 ? `${figure(count)} B` : `${(count / 1024 ** power).toFixed(1)} ${"KMGTPE"[power - 1]}iB`;
}

/** @type {(amounts: Partial<Amounts>, by: Measure) => number} */
export const weigh = (amounts, by) =>
  by === "load" ? (amounts.readsPerSecond ?? 0) + (amounts.writesPerSecond ?? 0) : (amounts[by] ?? 0);

/** @type {(amount: number, by: Measure) => string} */
export const spell = (amount, by) =>
  by === "bytes" ? bytes(amount) : `${figure(amount)} ${by === "load" ? "requests/s" : "keys"}`;

/**
 * A time in UTC where positions are seconds, and otherwise a number.
 * @param {Detail} map
 * @param {Bound} bound
 * @returns {string}
 */
export function position(map, bound) {
  const time = new Date(Number(bound) * 1000);
  const isTime = map.placement === "TimeRange" && !Number.isNaN(time.valueOf());
  return isTime ? time.toISOString().replace(".000", "") : String(bound);
}

/** @type {(map: Detail, range: Range) => string} */
export const range = (map, { start, end }) => `${position(map, start)}..${position(map, end)}`;
