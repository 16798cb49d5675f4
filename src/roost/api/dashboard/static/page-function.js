// One function: its latency, forecast, SLOs and profile.

import { callLegend, callTable } from "./call-table.js";
import { forecastChart, latencyChart } from "./charts.js";
import { h } from "./dom.js";
import { findingList } from "./findings.js";
import { age, cores, count, percent, plural, seconds, size, until } from "./format.js";
import { moveList } from "./moves.js";
import { phaseBar, phaseLegend, swatch, totalOf } from "./phases.js";
import { address } from "./routes.js";
import { badge, card, empty, facts, functionLink, table, tile } from "./widgets.js";

export const title = "Function";

const LISTED_CALLS = 10;

export const open = ({ name }, api) => ({
  load: () => api.get("function", { name }),
  view: (data) => view(name, data),
});

function view(name, data) {
  const { function: spec, recent, calls, findings } = data;
  const slos = spec?.slos ?? [];
  const ended = calls.filter((call) => call.status === "succeeded" || call.status === "failed");
  return [
    h("p.muted", spec?.signature && [h("code", name.split(".").at(-1), spec.signature), " "], spec?.summary),
    tiles(spec, recent),
    findings.length > 0 && card("Worth a look", null, findingList(findings)),
    h("div.columns", latencyCard(ended, slos), forecastCard(spec, data)),
    slos.length > 0 && sloCard(slos),
    h("div.columns", timeCard(recent), profileCard(spec, recent)),
    spec?.options && settingsCard(spec.options),
    recent.moves.length > 0 && card("Migrations", null, moveList(recent.moves)),
    calls.length > 0 && card(
      "Latest calls",
      callLegend(calls),
      callTable(calls.slice(0, LISTED_CALLS), { named: false }),
      h("div.more", h("a", { href: address("calls", "", { function: name }) }, "All its calls")),
    ),
  ];
}

function tiles(spec, recent) {
  const ofLatest = `of the latest ${count(recent.calls)}`;
  const note = (text) => (recent.calls ? text : "no call has ended");
  const share = (key) => percent(recent.calls ? recent[key] / recent.calls : null);
  return h("div.tiles",
    tile("Median", seconds(recent.p50_s), note(`${ofLatest}, since ${age(recent.since)}`)),
    tile("p95", seconds(recent.p95_s), note(`p99 is ${seconds(recent.p99_s)}`)),
    tile("Failed", share("failed"), note(`${count(recent.failed)} ${ofLatest}`), recent.failed > 0 && "bad"),
    tile("Cold starts", share("cold"), note(`${count(recent.cold)} ${ofLatest}`)),
    tile("Running", count(spec?.running), `${count(spec?.queued)} queued`),
    tile("Warm workers", count(spec?.warm_workers), `${size(spec?.idle_memory_bytes)} idle`));
}

function latencyCard(calls, [latest]) {
  if (!calls.length) return card("Latency", null, empty("No call has ended yet"));
  const legend = h("div.legend",
    swatch("cpu", "call"), swatch("starting", "cold"), swatch("failed", "failed"),
    latest && swatch("target", latest.slo));
  return card("Latency", legend, latencyChart(calls, latest?.target_s));
}

function forecastCard(spec, { minutes, minute_s, warmth }) {
  const title = "Forecast and calls";
  if (!minutes.length) {
    const hint = spec?.version
      ? "It begins with the next minute."
      : "Only deployed functions are forecast and loaded ahead.";
    return card(title, null, empty("No forecast", hint));
  }
  const { chance, loaded, workers } = minutes.at(-1);
  const keepAliveS = spec?.options?.keep_alive_s ?? null;
  const kept = loaded ? `keeps it loaded with ${plural(workers, "worker")}` : "does not load it ahead";
  const notes = [
    chance !== null && `The chance of a call in this minute is ${percent(chance)}. `,
    keepAliveS === null
      ? `The ${warmth} policy ${kept}. `
      : `Its own keep-alive of ${keepAliveS ? seconds(keepAliveS) : "0 s"} overrides the policy. `,
    spec?.options?.min_warm > 0 && `Its min_warm keeps ${plural(spec.options.min_warm, "worker")} ready regardless. `,
    spec?.next_call_at && `The next call is expected ${until(spec.next_call_at)}.`,
  ];
  const legend = h("div.legend",
    swatch("running", "calls"), swatch("starting", "cold"),
    minutes.some((each) => each.chance !== null) && swatch("chance", "forecast chance"),
    swatch("loaded", "loaded"));
  return card(title, legend, forecastChart(minutes, minute_s), h("p.muted", notes));
}

function sloCard(slos) {
  const verdict = (each) => each.jobs ? badge(...(each.met ? ["met", "good"] : ["missed", "bad"])) : null;
  return card("SLO attainment", "over this version's latest 1,000 jobs; a failed one is not in time", table("SLOs", [
    ["Target", (each) => h("code", each.slo)],
    ["Verdict", verdict],
    ["Attained", (each) => seconds(each.latency_s), "number"],
    ["In time", (each) => percent(each.jobs ? each.percent_in_time / 100 : null), "number"],
    ["Jobs", (each) => count(each.jobs), "number"],
    ["Refused", (each) => count(each.refused), "number"],
    ["Task budget", (each) => seconds(each.grant?.task_mean_s), "number"],
    ["Min cores", (each) => cores(each.grant?.min_cores), "number"],
    ["Min rate", (each) => size(each.grant?.min_bytes_per_s || null, "/s"), "number"],
  ], slos));
}

function timeCard({ calls, phases, tail_phases, slowest }) {
  if (!calls) return card("Where the time goes", null, empty("No call has ended yet"));
  const spanS = Math.max(totalOf(tail_phases), totalOf(slowest.phases));
  const rows = [
    ["On average", phases],
    ["The slowest tenth", tail_phases],
    [h("a", { href: address("calls", slowest.id) }, "The slowest"), slowest.phases],
  ];
  return card("Where the time goes", null,
    h("div.timelines", rows.map(([label, each]) =>
      [h("span", label), phaseBar(each, spanS), h("span.number", seconds(totalOf(each)))])),
    phaseLegend(phases));
}

// The options that a function has unless it says otherwise, beside null, false, 0 and [].
const DEFAULTS = { cpu_cores: 1, concurrency: 1, fork: true, fuse: true, keep_payloads: true, timezone: "UTC", utility: "elastic" };

function settingsCard(options) {
  const isGiven = ([name, value]) => (name in DEFAULTS ? value !== DEFAULTS[name]
    : name === "retry_backoff_s" ? options.retries > 0
    : name === "keep_alive_s" ? value !== null : value && value.length !== 0);
  const given = Object.entries(options).filter(isGiven);
  return given.length > 0 && card("Settings", null, facts(given.map(([name, value]) => [name, h("code", [value].flat().join(", "))])));
}

function profileCard(spec, { callers }) {
  const profile = spec?.profile;
  if (!profile) return card("Learned profile", null, empty("Nothing learned yet", "It learns from each call that a worker ends."));
  const start = (s, calls) => [seconds(s), calls > 0 && h("span.muted", ` · ${plural(calls, "call")}`)];
  const atLeast = (key) => (profile.partial.includes(key) ? "at least " : "");
  return card("Learned profile", `from ${plural(profile.calls, "attempt")}`, facts([
    ["Run time", seconds(profile.run_s)],
    ["CPU wanted", `${atLeast("cpu_s")}${cores(profile.cpu_cores)} cores`],
    ["Peak memory", atLeast("peak_memory_bytes") + size(profile.peak_memory_bytes)],
    ["Disk", atLeast("io_bytes") + size(profile.io_bytes_per_s, "/s")],
    ["Network", atLeast("net_bytes") + size(profile.net_bytes_per_s, "/s")],
    ["Cold start", start(profile.cold_s, profile.cold_starts)],
    ["Fork", start(profile.fork_s, profile.forks)],
    ["Version", spec.version ? h("span.mono", spec.version) : "not deployed"],
    ["Called by", callers.length > 0 && callers.map((each) => h("div", functionLink(each.function)))],
    ["Never forked", spec.fork_hazard],
  ]));
}
