// Polls the list of maps, and draws the chosen one again whenever it has changed.

/** @import { Detail, Index, Line, Measure } from "./types.js" */
import { element } from "./dom.js";
import { keySpace } from "./key-space.js";
import { hotSpots, migration, nodes, tasks } from "./sections.js";

const POLL_MS = 1000;
const DEADLINE_MS = 30_000;
/** @type {Measure[]} */
const MEASURES = ["load", "bytes", "keys"];

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(line: Line) => string} */
const path = ({ namespace, name }) => `${namespace}/${name}`;
/** @type {(verdict: string) => HTMLElement} */
const badge = (verdict) => element("span", `badge ${verdict.toLowerCase()}`, verdict);

/** What is on the page, so that it is left alone until that changes. */
const drawn = { list: "", map: "" };
/** @type {Measure} */
let measure = "load";
let wake = () => {};

/**
 * @param {string} url
 * @returns {Promise<unknown>}
 */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(DEADLINE_MS) }).catch(() => {
    throw new Error("shardmap dashboard does not answer.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * @param {Line[]} maps
 * @param {Line | undefined} chosen
 * @returns {void}
 */
function drawList(maps, chosen) {
  const list = JSON.stringify(maps.map((line) => [path(line), line.verdict, line === chosen]));
  if (list === drawn.list) return;
  drawn.list = list;
  const groups = [...Map.groupBy(maps, (line) => line.namespace)].map(([namespace, lines]) => {
    const links = lines.map((line) => {
      const link = element("a", "", element("span", "", line.name), badge(line.verdict));
      return Object.assign(link, { href: `#${path(line)}`, ariaCurrent: line === chosen ? "page" : null });
    });
    return element("div", "", element("p", "quiet", namespace), ...links);
  });
  byId("maps").replaceChildren(...groups);
}

/**
 * @param {Line} line
 * @param {Detail} map
 * @returns {void}
 */
function drawMap(line, map) {
  const buttons = MEASURES.map((by) => {
    const onclick = () => {
      measure = by;
      drawMap(line, map);
    };
    return Object.assign(element("button", "", by), { onclick, ariaPressed: String(by === measure) });
  });
  const header = element(
    "header",
    "",
    element("h2", "", line.name),
    badge(map.verdict),
    element("span", "quiet", `${map.placement} in ${line.namespace}`),
    ...(map.isMeasured ? [element("div", "measures", element("span", "quiet", "Heat by"), ...buttons)] : []),
  );
  const summary = map.summary.slice(0, map.steps.length > 0 ? 1 : undefined);
  const said = summary.filter((text) => !map.tasks.some((task) => task.text === text));
  const scrolled = [...document.querySelectorAll(".table")].map((table) => table.scrollTop);
  byId("map").replaceChildren(
    header,
    element("p", "summary", said.join(" ")),
    tasks(map),
    ...migration(map),
    ...keySpace(map, measure),
    ...nodes(map, measure),
    ...hotSpots(map, measure),
  );
  for (const [at, table] of document.querySelectorAll(".table").entries()) table.scrollTop = scrolled[at] ?? 0;
  document.title = `${line.name} · shardmap`;
}

/** @returns {Promise<void>} */
async function refresh() {
  const { namespace, problem, maps } = /** @type {Index} */ (await get("api/maps"));
  const wanted = location.hash.slice(1);
  const chosen = wanted ? maps.find((line) => path(line) === wanted) : maps[0];
  drawList(maps, chosen);
  if (problem) throw new Error(`This may be out of date: ${problem}.`);

  const version = chosen ? `${path(chosen)} ${chosen.version}` : "";
  if (!chosen) {
    const none = namespace ? `The namespace ${namespace} has no ShardMap.` : "The cluster has no ShardMap.";
    byId("map").replaceChildren(element("p", "quiet", wanted ? `There is no ShardMap ${wanted}.` : none));
  } else if (version !== drawn.map) {
    if (!drawn.map.startsWith(`${path(chosen)} `)) byId("map").replaceChildren();
    drawMap(chosen, /** @type {Detail} */ (await get(`api/maps/${path(chosen)}`)));
  }
  drawn.map = version;
}

addEventListener("hashchange", () => wake());
for (;;) {
  const rested = new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, POLL_MS);
  });
  const problem = await refresh().then(
    () => "",
    (/** @type {Error} */ error) => error.message,
  );
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
  await rested;
}
