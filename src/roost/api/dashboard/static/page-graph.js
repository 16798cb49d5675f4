// Which functions call which, which of them are fused, and where components have moved.

import { h, svg } from "./dom.js";
import { percent, seconds } from "./format.js";
import { groupsOf, layOut } from "./graph-layout.js";
import { latestMoves, moveList } from "./moves.js";
import { swatch } from "./phases.js";
import { address } from "./routes.js";
import { badge, card, empty, functionLink, scroller, table } from "./widgets.js";

export const title = "Graph";

const BOX = { width: 184, height: 52 };
const GAP = { across: 64, down: 40 };
const MARGIN = 14;
const NAME_CHARS = 21;
// A drawing shrinks to fit its card, and past this it scrolls.
const MIN_SCALE = 0.7;

export function open(route, api) {
  async function load() {
    const [listing, cluster] = await Promise.all([api.get("functions"), api.get("nodes")]);
    return { ...listing, cluster, unread: [...listing.functions, ...listing.hosts].some((each) => !each.recent) };
  }
  return { load, view };
}

function edgesOf(functions, fused) {
  const edges = new Map();
  const keyOf = ({ caller, callee }) => JSON.stringify([caller, callee]);
  for (const { name: callee, recent } of functions) {
    for (const { function: caller, ...shares } of recent?.callers ?? []) {
      edges.set(keyOf({ caller, callee }), { caller, callee, ...shares });
    }
  }
  for (const pair of fused) edges.set(keyOf(pair), { ...edges.get(keyOf(pair)), ...pair, fused: true });
  return [...edges.values()];
}

function view({ functions, hosts, fused, cluster }) {
  const edges = edgesOf(functions, fused);
  const moves = latestMoves(hosts);
  const legend = h("div.legend", swatch("edge", "calls"), swatch("group", "fused now"));
  const noEdges = empty("No function has called another lately", "When one does, by ", h("code", ".remote"), " or ", h("code", ".map"), ", both appear here.");
  const noMoves = empty("No component has moved", "A ", h("code", "@roost.component"), " goes to its data when that pays.");
  return [
    card("Who calls whom", edges.length > 0 && legend,
      edges.length ? scroller("The call graph", drawings(edges, functions)) : noEdges),
    edges.length > 0 && h("div.columns", groupsCard(fused, cluster), edgesCard(edges)),
    card("Migrations", null, moves.length ? moveList(moves) : noMoves),
  ];
}

/** One for each group of functions that are connected. */
function drawings(edges, functions) {
  const names = [...new Set(edges.flatMap(({ caller, callee }) => [caller, callee]))].sort();
  return h("div.graphs", groupsOf(names, edges).map((group) =>
    drawing(edges.filter((edge) => group.includes(edge.caller)), functions)));
}

function drawing(edges, functions) {
  const at = new Map([...layOut(edges)].map(([name, { column, row }]) => [name, {
    x: MARGIN + column * (BOX.width + GAP.across),
    y: MARGIN + row * (BOX.height + GAP.down),
  }]));
  const width = Math.max(...[...at.values()].map(({ x }) => x)) + BOX.width + 2 * MARGIN;
  const height = Math.max(...[...at.values()].map(({ y }) => y)) + BOX.height + GAP.down;
  const pathOf = (edge) => curve(at.get(edge.caller), at.get(edge.callee));
  const fused = edges.filter((edge) => edge.fused);
  const members = new Set(fused.flatMap(({ caller, callee }) => [caller, callee]));
  const byName = new Map(functions.map((each) => [each.name, each]));
  return svg("svg.graph", { width, viewBox: `0 0 ${width} ${height}`, style: { minWidth: `${MIN_SCALE * width}px` } },
    svg("marker", { id: "arrow", viewBox: "0 0 8 8", refX: 7, refY: 4, markerWidth: 6, markerHeight: 6, orient: "auto" },
      svg("path", { d: "M0 0L8 4L0 8z" })),
    svg("g.group",
      fused.map((edge) => svg("path", { d: pathOf(edge) })),
      [...members].map((name) => svg("rect", { ...at.get(name), ...BOX, rx: 8 }))),
    svg("g", edges.map((edge) =>
      svg("path.edge", { d: pathOf(edge), "marker-end": "url(#arrow)", class: edge.fused && "is-fused" }))),
    svg("g", [...at].map(([name, place]) => box(name, place, byName.get(name)?.recent))));
}

function curve(from, to) {
  const [x1, y1, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.y + BOX.height / 2];
  if (to.x > from.x && (to.x - x1 <= GAP.across || from.y !== to.y)) {
    return `M${x1} ${y1}C${x1 + GAP.across / 2} ${y1} ${to.x - GAP.across / 2} ${y2} ${to.x} ${y2}`;
  }
  // Backwards, or past the boxes of its own row: it goes beneath them.
  const [startX, endX] = [from.x + BOX.width * 0.7, to.x + BOX.width * 0.3];
  const [startY, endY] = [from.y + BOX.height, to.y + BOX.height];
  return `M${startX} ${startY}C${startX} ${startY + GAP.down} ${endX} ${endY + GAP.down} ${endX} ${endY}`;
}

function box(name, { x, y }, recent) {
  const letters = [...name];
  const shown = letters.length > NAME_CHARS ? `…${letters.slice(1 - NAME_CHARS).join("")}` : name;
  return svg("a", { href: address("functions", name), "data-key": name, "aria-label": name },
    svg("title", name),
    svg("rect.box", { x, y, ...BOX, rx: 8 }),
    svg("text.name", { x: x + 12, y: y + 22 }, shown),
    svg("text", { x: x + 12, y: y + 40 },
      `p50 ${seconds(recent?.p50_s)}`,
      recent?.failed > 0 && svg("tspan.failed", ` · ${percent(recent.failed / recent.calls)} failed`)));
}

function groupsCard(fused, { nodes }) {
  const names = [...new Set(fused.flatMap(({ caller, callee }) => [caller, callee]))];
  const seatsOf = (group) => nodes.flatMap((node) => node.functions
    .filter((each) => each.fused && group.includes(each.name))
    .map((each) => node.name + (each.cpus ? `, CPUs ${each.cpus}` : "")));
  const groups = groupsOf(names, fused).map((group) =>
    h("li",
      h("div.step", group.map((name) => h("span.site.marked", functionLink(name)))),
      h("p.muted", `On ${[...new Set(seatsOf(group))].join("; ") || "one node"}. They call each other without the controller.`)));
  const none = empty("None now", "Functions are fused while one calls the other often and briefly.");
  return card("Fused groups", null, groups.length ? h("ul.moves", groups) : none);
}

const edgesCard = (edges) =>
  card("Edges", "by the callee's latest 200 calls", table("Edges", [
    ["Caller", (edge) => functionLink(edge.caller)],
    ["Callee", (edge) => functionLink(edge.callee)],
    ["Of its calls", (edge) => percent(edge.share), "number.optional"],
    ["Fused", (edge) => [edge.fused && badge("now", "good"), " ", percent(edge.fused_share)], "number"],
  ], edges));
