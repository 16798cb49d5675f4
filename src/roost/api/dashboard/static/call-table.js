// Calls as rows.

import { h } from "./dom.js";
import { epochS, seconds } from "./format.js";
import { phaseBar, phaseLegend } from "./phases.js";
import { badge, callLink, functionLink, nodeName, status, table, when } from "./widgets.js";

const MIN_SHARE = 0.04;

const kindOf = ({ http, batch, streamed, delayed }) => {
  const text = http ? `${http.method} ${http.path}${http.status ? ` → ${http.status}` : ""}`
    : [batch > 1 && `in a batch of ${batch}`, streamed && "stream", delayed && "delayed"].filter(Boolean).join(", ");
  return text && h("div.error", { title: text }, text);
};

const startOf = (call) =>
  call.fused ? badge("fused", "good") : call.start === "cold" ? badge("cold", "cold") : call.start;

/** With `together`, the bars share one axis of time, and so show what overlapped. */
export function callTable(calls, { together = false, named = true } = {}) {
  const fromS = Math.min(...calls.map((call) => epochS(call.created_at)));
  const offsetS = (call) => (together ? epochS(call.created_at) - fromS : 0);
  const spanS = Math.max(...calls.map((call) => offsetS(call) + call.latency_s));
  // Otherwise a bar grows with the root of its time: slow calls stand out, and quick ones still show.
  const ownSpanS = (call) => call.latency_s / Math.max(MIN_SHARE, Math.sqrt(call.latency_s / spanS));
  const bar = (call) => phaseBar(call.phases, together ? spanS : ownSpanS(call), offsetS(call));
  const error = (call) => [call.error, call.arguments].map((text) => text && h("div.error", { title: text }, text));
  const columns = [
    ["Call", (call) => [callLink(call.id), kindOf(call)], "lead"],
    !named && calls.some((call) => call.index !== null) && ["Index", (call) => call.index, "number.titled"],
    named && ["Function", (call) => functionLink(call.function)],
    ["Status", (call) => [status(call.status), error(call)]],
    ["Took", (call) => seconds(call.latency_s), "number"],
    [together ? `Timeline, over ${seconds(spanS)}` : "Where the time went", bar, "grow"],
    ["Start", startOf, "optional"],
    ["Node", (call) => call.node && nodeName(call.node), "optional"],
    ["Created", (call) => when(call.created_at), "number.optional"],
  ];
  return h("div.moving.folding", table("Calls", columns, calls, (call) => call.id));
}

export const callLegend = (calls) => phaseLegend(...calls.map((call) => call.phases));
