// The reasons for a call's node, worker, cores and share, as `roost explain` gives them.

import { h } from "./dom.js";
import { cores, count, percent, seconds, size } from "./format.js";
import { badge, card, nodeName, table } from "./widgets.js";

const BASES = {
  forktail: "the mean and variance of its tasks",
  extrapolated: "the slowest of its tasks",
  measured: "measured quantiles",
};

export function reasonsCard(explanation, title) {
  const { held, placement, queue } = explanation;
  const rows = [
    ["Queue", held && heldReasons(held, queue)],
    ["Node", placement && placementReasons(placement)],
    ["Data", lines([transferReason(explanation.call.transfer)])],
    ["Memory", lines([pauseReason(explanation.call.paused_s)])],
    ["Warmth", lines(warmthReasons(explanation))],
    ["Cores", lines(coreReasons(explanation.cores))],
    ["Shares", lines(shareReasons(explanation.shares))],
  ].filter(([, reasons]) => reasons);
  return rows.length > 0 && card(title, null,
    h("dl.decisions", rows.map(([name, reasons]) => h("div", h("dt", name), h("dd", reasons)))));
}

function lines(texts) {
  const given = texts.filter(Boolean);
  return given.length > 0 && given.map((text) => h("p", text));
}

function heldReasons({ candidates }, queue) {
  const limits = [...new Set(candidates.map((each) => each.limit).filter(Boolean))].sort();
  const what = limits.join(", ") || "a node, since there was none";
  return [
    h("p", `It ${queue ? "is waiting" : "waited"} for: ${what}.`),
    candidates.length > 0 && candidateTable(candidates),
  ];
}

function placementReasons({ policy, desired_cores, expected_run_s, explored, candidates }) {
  const wanted = `${cores(desired_cores)} cores${explored ? " (exploring)" : ""}`;
  return [
    h("p", `Placed by the ${policy} policy, as wanting ${wanted} for ${seconds(expected_run_s)}. The highest score wins.`),
    candidateTable(candidates),
  ];
}

function candidateTable(candidates) {
  const scored = candidates.some((each) => !each.limit);
  const terms = [...new Set(candidates.flatMap((each) => Object.keys(each.terms ?? {})))];
  const figure = (valueOf) => (each) =>
    each.limit ? null : (Number((valueOf(each) ?? 0).toFixed(3)) + 0).toFixed(3);
  const outcome = (each) =>
    each.limit ? [badge(each.limit, "warn"), " ", each.reason] : each.chosen && badge("chosen", "good");
  return table("Nodes that were considered", [
    ["Node", (each) => nodeName(each.node)],
    scored && ["Score", figure((each) => each.score), "number"],
    ...terms.map((term) => [term, figure((each) => each.terms?.[term]), "number"]),
    scored && ["Worker", (each) => each.start],
    ["Outcome", outcome, "grow.wrap"],
  ], candidates);
}

const pauseReason = (paused_s) =>
  paused_s > 0 && `Paused for ${seconds(paused_s)}: it took more memory than expected, on a full node.`;

const transferReason = (transfer) =>
  transfer && `${size(transfer.moved_bytes)} moved to its node; ${size(transfer.avoided_bytes)} avoided, since the node had it.`;

const warmthReasons = ({ call, start_reason, warmth_reason }) => [
  call.start && `Start: ${call.start}, because ${start_reason ?? "an idle worker was ready"}.`,
  warmth_reason && `No worker was warm, because ${warmth_reason}.`,
];

const coreReasons = ({ fused_into, fused_callees, apart_reason, cpus, mems }) => [
  fused_into && `Fused: ${fused_into} calls it often and briefly, so its worker called this one directly.`,
  fused_callees.length > 0 && `Fused: it called ${fused_callees.join(", ")} directly, without the controller.`,
  apart_reason && `It is never fused with its caller, because ${apart_reason}.`,
  cpus && `Pinned to CPUs ${cpus}${mems ? ` and memory nodes ${mems}` : ""}, beside the functions that it talks to.`,
];

function shareReasons({ grant, attained, cpu_weight }) {
  const weight = Number((cpu_weight ?? 1).toPrecision(2));
  if (!grant) return [cpu_weight && `It yielded to other calls, with a CPU weight of ${weight}.`];
  const target = grant.basis === "inherited"
    ? `its caller's, ${grant.slo}`
    : `${grant.slo} for a job of ${count(grant.fanout)}`;
  const link = grant.min_bytes_per_s ? ` and ${size(grant.min_bytes_per_s, "/s")}` : "";
  return [
    grant.slo && `Target: ${target}.`,
    attained?.jobs &&
      `Attained: ${attained.slo.split("<")[0]} is ${seconds(attained.latency_s)}; ${percent(attained.percent_in_time / 100)} of its latest jobs were in time.`,
    grant.task_mean_s !== null &&
      `Budget: ${seconds(grant.task_mean_s)} a task (${seconds(grant.compute_s)} compute, ${seconds(grant.network_s)} network) and ${seconds(grant.slack_s)} in the queue; from ${BASES[grant.basis]}, tightened ${grant.correction.toFixed(2)} times.`,
    grant.slo && !grant.basis &&
      "Budget: none, since too little is known of its calls; it gets all that it can use.",
    `Grant: at least ${cores(grant.min_cores)} cores${link}, at a CPU weight of ${weight}.`,
  ];
}
