// The parts of a call's time, and the bar that shows them.

import { h } from "./dom.js";
import { percent, seconds, sum } from "./format.js";

export const PHASES = {
  earlier: "earlier attempts",
  backoff: "backing off",
  unready: "waiting for an input or room",
  queued: "queued",
  starting: "starting",
  cpu: "on a CPU",
  cpu_wait: "waiting for a CPU",
  asleep: "asleep or in I/O",
  running: "running",
  transit: "in transit",
};
const ALWAYS_LISTED = ["queued", "starting", "cpu", "cpu_wait", "asleep"];

export const totalOf = (phases) => sum(Object.values(phases));

export const largestOf = (phases) =>
  Object.keys(phases).sort((a, b) => phases[b] - phases[a])[0];

/** The whole width stands for `spanS`, and the call begins `offsetS` into that. */
export function phaseBar(phases, spanS = totalOf(phases), offsetS = 0) {
  const names = Object.keys(PHASES).filter((name) => phases[name]);
  const totalS = totalOf(phases);
  const describe = (name) =>
    `${PHASES[name]} ${seconds(phases[name])} (${percent(phases[name] / totalS)})`;
  const share = (s, ofS) => `${Math.min(100, (100 * s) / (ofS || 1))}%`;
  const parts = names.map((name) =>
    h(`span.${name}`, { style: { width: share(phases[name], totalS) } }));
  const label = names.map(describe).join("\n") || "no time measured";
  const style = { marginLeft: share(Math.max(0, offsetS), spanS), width: share(totalS, spanS) };
  return h("div.track", { role: "img", title: label, "aria-label": label },
    h("div.parts", { style }, parts));
}

export const swatch = (name, text) => h("span.key", h(`i.${name}`), text);

export const phaseLegend = (...shown) =>
  h("div.legend", Object.keys(PHASES)
    .filter((name) => ALWAYS_LISTED.includes(name) || shown.some((phases) => phases?.[name]))
    .map((name) => swatch(name, PHASES[name])));
