// A call in two sentences: where its time went, and what Roost does about that.

import { h } from "./dom.js";
import { count, percent, seconds, sentence, until } from "./format.js";
import { largestOf, totalOf } from "./phases.js";
import { CAUSES, REMEDIES, explainLimits, startRemedy } from "./reasons.js";

// Within this factor of its function's average, a call is as usual.
const USUAL_FACTOR = 1.5;

const limitsOf = (held) => held?.candidates.map((each) => each.limit).filter(Boolean) ?? [];

function ofQueued({ queue, held }) {
  if (queue?.retry_at) return [`Its next attempt is due ${until(queue.retry_at)}.`, REMEDIES.earlier];
  if (queue?.input) return [`It has waited ${seconds(queue.waited_s)} for the result of call ${queue.input}.`, "It holds no worker meanwhile."];
  const { what, remedy } = explainLimits(limitsOf(held));
  const ahead = queue?.calls_ahead ? `, behind ${count(queue.calls_ahead)} of its own` : "";
  return [`It has waited ${seconds(queue?.waited_s)} for ${what}${ahead}.`, remedy];
}

// A timeout is not here: what matters then is where the time went.
const FAILURES = {
  exception: ({ type }) => [`raised ${type ?? "an error"}`],
  memory: () => ["ran out of memory", "Raise its memory_mb, or have it hold less at once."],
  crash: () => ["lost its worker"],
  node_lost: () => ["lost its node"],
  input: () => ["lacked an input", "The error below names the call that was to make it."],
  bad_arguments: () => ["refused its arguments", "The error below names the field."],
  bad_result: () => ["gave a result that could not be sent", "The error below says why."],
};

function ofFailed({ call: { error, attempts }, latency_s }) {
  const retried = attempts > 1
    ? `That was the last of ${count(attempts)} attempts.`
    : "Roost runs a call again only if it asks for retries.";
  const [what, remedy = retried] = FAILURES[error.kind](error);
  return [`It ${what} after ${seconds(latency_s)}.`, remedy];
}

const ENDINGS = { failed: "It failed after", cancelled: "It was cancelled after" };

function ofEnded(explanation, hasChildren) {
  const { call, usual, held, shares, warmth_reason, phases, usual_phases, latency_s: totalS } = explanation;
  const cause = largestOf(phases);
  // A profile does not count the time in transit.
  const factor = usual?.calls > 1 ? (totalS - (phases.transit ?? 0)) / totalOf(usual_phases) : null;
  let comparison = factor === null ? "" : ", about as usual";
  if (factor > USUAL_FACTOR) comparison = `, ${factor.toFixed(1)}× its usual time`;
  if (factor !== null && factor < 1 / USUAL_FACTOR) comparison = ", less than usual";
  const timedOut = call.error?.kind === "timeout";
  const ending = timedOut ? "It timed out after" : ENDINGS[call.status];
  const took = `${ending ?? "It took"} ${seconds(totalS)}${ending ? "" : comparison}`;
  if (!call.version) return [`${took}.`, hasChildren && "The controller carried it out, by making the calls below."];
  if (!cause) return [`${took}.`, null];

  let [how, remedy] = [CAUSES[cause], REMEDIES[cause]];
  if (cause === "queued" && held) {
    const limit = explainLimits(limitsOf(held));
    [how, remedy] = [`queued for ${limit.what}`, limit.remedy];
  } else if (cause === "starting") {
    remedy = startRemedy(warmth_reason);
  } else if (cause === "cpu_wait" && !shares.grant && shares.cpu_weight) {
    remedy = "It yielded to calls with an SLO or a minimum, and got the CPU that they left.";
  } else if (hasChildren && (cause === "asleep" || cause === "running")) {
    remedy = "It made calls of its own, whose timeline is below.";
  } else if (timedOut && cause !== "cpu_wait") {
    remedy = "Roost stops a call that runs past its timeout. Raise that if the work needs longer.";
  }
  return [`${took}, and spent ${percent(phases[cause] / totalS)} of that ${how}.`, remedy];
}

export function verdict(explanation, hasChildren) {
  const { call } = explanation;
  let [headline, remedy] = [`It has been running for ${seconds(explanation.phases.running ?? 0)}.`, null];
  if (call.status === "queued") [headline, remedy] = ofQueued(explanation);
  else if (call.error?.kind in FAILURES) [headline, remedy] = ofFailed(explanation);
  else if (call.finished_at) [headline, remedy] = ofEnded(explanation, hasChildren);
  return h("div.verdict", h("p", h("strong", headline)), remedy && h("p.muted", sentence(remedy)));
}
