// What is slow or failing, and what each of Roost's five decisions is doing.

import { h } from "./dom.js";
import { numberedPager } from "./finder.js";
import { findingList } from "./findings.js";
import { age, count, percent, plural, size, some, sum } from "./format.js";
import { functionTable } from "./function-table.js";
import { latestMoves } from "./moves.js";
import { phaseLegend } from "./phases.js";
import { address } from "./routes.js";
import { UNHAPPY, card, empty, noFunctions, tile } from "./widgets.js";

export const title = "Overview";

const MAX_FINDINGS = 4;
const MAX_FUNCTIONS = 10;
// The rate of calls is taken over this many loads.
const RATE_LOADS = 5;

export function open(route, api) {
  let totals = [];
  async function load() {
    const [listing, cluster, report] = await Promise.all([api.get("functions"), api.get("nodes"), api.get("overview", route.query)]);
    totals = [...totals, { atS: performance.now() / 1000, calls: listing.ended_calls }].slice(-RATE_LOADS);
    const spanS = totals.at(-1).atS - totals[0].atS;
    const rate = spanS ? Math.max(0, listing.ended_calls - totals[0].calls) / spanS : null;
    return { listing, cluster, report, rate, unread: report.unread_functions > 0 || listing.functions.some((each) => !each.recent) };
  }
  return { load, view };
}

function view({ listing, cluster, report, rate }) {
  const { functions } = listing;
  const called = functions.filter((each) => each.recent?.calls || each.running || each.queued);
  const slowest = called.toSorted((a, b) => (b.recent?.p95_s ?? 0) - (a.recent?.p95_s ?? 0));
  const noCalls = empty("No calls yet", "Try ", h("code", "roost call APP.FUNCTION"), ".");
  return [
    !functions.length && h("div.card", noFunctions()),
    tiles(listing, cluster, report, rate),
    h("div.columns",
      attention(report),
      card("What Roost is doing", null, decisions(listing, cluster, report))),
    functions.length > 0 && card(
      "Slowest functions",
      called.length > 0 && phaseLegend(...called.map((each) => each.recent?.phases)),
      called.length ? functionTable(slowest.slice(0, MAX_FUNCTIONS)) : noCalls,
    ),
  ];
}

function tiles({ functions }, cluster, { retained }, rate) {
  const total = (valueOf) => sum(functions.map((each) => valueOf(each) ?? 0));
  const queued = total((each) => each.queued);
  const { delayed = 0, ...stored } = retained ?? {};
  const waits = [queued && `of ${plural(functions.filter((each) => each.queued).length, "function")}`, delayed && `${count(delayed)} delayed`];
  const recent = total((each) => each.recent?.calls);
  const isRead = functions.every((each) => each.recent);
  const shareTile = (label, key, tone) => {
    const found = total((each) => each.recent?.[key]);
    const note = recent ? `${count(found)} of the latest ${count(recent)}` : isRead ? "no calls yet" : "counting…";
    return tile(label, percent(recent ? found / recent : null), note, found > 0 && tone);
  };
  const unhappy = cluster.count > 0 && cluster.happiness < UNHAPPY;
  return h("div.tiles",
    tile("Calls a second", rate > 0 && rate < 10 ? rate.toFixed(1) : count(rate), retained ? `${count(sum(Object.values(stored)) + delayed)} retained` : "counting…"),
    tile("Running", count(total((each) => each.running)), `on ${plural(cluster.count, "node")}`),
    tile("Queued", count(queued), waits.filter(Boolean).join(", ") || "nothing waits", queued > 0 && "warn"),
    shareTile("Failed", "failed", "bad"),
    shareTile("Cold starts", "cold"),
    tile("Happiness", percent(cluster.happiness), "of the CPU wanted", unhappy && "warn"));
}

function attention({ findings, page, unread_functions }) {
  const rest = findings.slice(MAX_FINDINGS);
  const nothing = unread_functions
    ? empty("Looking…", `${plural(unread_functions, "function")} to go.`)
    : empty("All is well", "Nothing is failing, missing its SLO, or held up.");
  return card(
    "Worth a look",
    findings.length > 0 && unread_functions > 0 && `${plural(unread_functions, "function")} to go`,
    findings.length ? findingList(findings.slice(0, MAX_FINDINGS)) : nothing,
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), findingList(rest)),
    numberedPager(page, "finding", "one of each kind"),
  );
}

function decisions({ functions, hosts, fused, warmth }, cluster, { components }) {
  const workers = sum(functions.map((each) => each.warm_workers));
  const idleBytes = sum(functions.map((each) => each.idle_memory_bytes));
  const pinned = new Set(cluster.nodes.flatMap((node) =>
    node.functions.filter((each) => each.cpus).map((each) => each.name)));
  const slos = functions.flatMap((each) => each.slos).filter((each) => each.jobs);
  const refused = sum(functions.flatMap((each) => each.slos).map((each) => each.refused));
  const [move] = latestMoves(hosts);
  const moved = move?.components.filter((each) => each.moved);
  const [least] = cluster.nodes;
  const pairs = fused.map(({ caller, callee }) => `${caller} → ${callee}`);
  const rows = [
    ["Nodes", "nodes", [
      cluster.count ? `Placing calls on ${plural(cluster.count, "node")} by the ${cluster.policy} policy.` : "Waiting for a node.",
      least?.happiness < 0.995 && ` The least happy is ${least.name}, at ${percent(least.happiness)}.`,
    ]],
    ["Warmth", "functions", idleBytes || workers
      ? `Keeping ${plural(workers, "worker")} warm by the ${warmth} policy, in ${size(idleBytes)}.`
      : `Nothing is kept loaded now. The policy is ${warmth}.`],
    ["Cores", "graph", [
      pairs.length ? `Fused ${some(pairs, 2)}.` : "No functions call each other enough to be fused.",
      pinned.size > 0 && ` Pinned ${plural(pinned.size, "function")} to a shared cache.`,
    ]],
    ["Shares", "functions", slos.length
      ? `Meeting ${slos.filter((each) => each.met).length} of ${plural(slos.length, "SLO")}${refused ? `, with ${plural(refused, "job")} refused` : ""}.`
      : "No job with an SLO has ended, so calls share by weight."],
    ["Split", "graph", [moved?.length
      ? `Moved ${some(moved.map((each) => `${each.name} to ${each.to}`), 2)}, ${age(move.at)}.`
      : "No component has moved lately.",
    components.length > 0 && ` Named: ${some(components.map((each) => `${each.name} (${each.class})`))}.`]],
  ];
  return h("dl.decisions.spread", rows.map(([name, section, text]) =>
    h("div", h("dt", h("a", { href: address(section) }, name)), h("dd", text))));
}
