// Charts. Across they are laid out in percent, so they fit any window and their text keeps its size.

import { h, svg } from "./dom.js";
import { clock, count, epochS, percent, plural, seconds } from "./format.js";
import { address } from "./routes.js";

const across = (share) => `${(100 * share).toFixed(3)}%`;

export function meter(label, share, text, tone) {
  const width = across(Math.max(0, Math.min(1, share || 0)));
  return h(
    "div.meter",
    h("div", h("span.muted", label), h("span", text)),
    h("div.track", h("div.fill", { class: tone, style: { width } })),
  );
}

export function sparkline(values) {
  if (values.length < 2) return null;
  const top = Math.max(...values) || 1;
  const points = values.map((value, n) => `${(80 * n) / (values.length - 1)},${19 - (17 * value) / top}`);
  return svg(
    "svg.spark",
    { viewBox: "0 0 80 20", role: "img", "aria-label": `latency lately, up to ${seconds(top)}` },
    svg("polygon", { points: `0,20 ${points.join(" ")} 80,20` }),
    svg("polyline", { points: points.join(" ") }),
  );
}

const rule = (y, text, side = "left") => [
  side === "left" && svg("line.grid", { x1: 0, x2: "100%", y1: y, y2: y }),
  svg(`text.${side}`, { x: side === "left" ? 0 : "100%", dx: side === "left" ? -8 : 8, y: y + 4 }, text),
];

function plot(label, height, fromMs, toMs, ...marks) {
  const ticks = [[0, "start"], [0.5, "middle"], [1, "end"]].map(([share, anchor]) =>
    svg("text", { x: across(share), y: height + 22, "text-anchor": anchor },
      clock(fromMs + share * (toMs - fromMs))));
  return h("div.plot",
    svg("svg", { height: height + 26, role: "group", "aria-label": label }, marks, ticks));
}

/** A dot for each call, on a logarithmic scale. Each leads to its call. */
export function latencyChart(calls, targetS) {
  const height = 170;
  const logOf = (s) => Math.log10(Math.max(s, 1e-4));
  const logs = [...calls.map((call) => call.latency_s), ...(targetS ? [targetS] : [])].map(logOf);
  const low = Math.floor(Math.min(...logs));
  const high = Math.max(low + 1, Math.ceil(Math.max(...logs)));
  const y = (s) => height - ((height - 8) * (logOf(s) - low)) / (high - low);
  const times = calls.map((call) => epochS(call.created_at));
  const [fromS, toS] = [Math.min(...times) - 0.5, Math.max(...times) + 0.5];
  const decades = Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n));
  const kindOf = (call) =>
    call.status === "failed" ? "failed" : call.start === "cold" ? "starting" : "cpu";
  // The table below has the same calls for the keyboard.
  const dots = calls.map((call, n) =>
    svg("a", { href: address("calls", call.id), tabindex: -1, "data-key": call.id },
      svg("title", `${seconds(call.latency_s)}, ${call.status}, at ${clock(call.created_at)}`),
      svg(`circle.${kindOf(call)}`, {
        cx: across((times[n] - fromS) / (toS - fromS)), cy: y(call.latency_s), r: 3.5,
      })));
  return plot(
    "The latency of each call", height, fromS * 1000, toS * 1000,
    decades.map((s) => rule(y(s), s < 1 ? `${Number((s * 1000).toFixed(1))} ms` : `${count(s)} s`)),
    targetS && svg("line.target", { x1: 0, x2: "100%", y1: y(targetS), y2: y(targetS) }),
    svg("g", dots),
  );
}

const MAX_LANES = 24;

/** A band for each node, in which calls that overlap lie in different lanes. */
export function runsChart(nodes) {
  const spanS = Math.max(...nodes.flatMap(({ calls }) => calls.map((call) => call[3]))) || 1;
  const bands = nodes.map(({ node, calls }) => {
    const laneEndsS = [];
    const bars = calls.map(([id, status, fromS, toS], n) => {
      let lane = laneEndsS.findIndex((endS) => endS <= fromS);
      if (lane < 0) lane = laneEndsS.length < MAX_LANES ? laneEndsS.length : n % MAX_LANES;
      laneEndsS[lane] = toS;
      return svg("a", { href: address("calls", id), tabindex: -1 },
        svg("title", `${status}, ${seconds(toS - fromS)}`),
        svg(`rect.${status}`, { x: across(fromS / spanS), width: across(Math.max(0.001, (toS - fromS) / spanS)), y: 3 + 10 * lane, height: 8 }));
    });
    return [h("span", node), svg("svg", { height: 4 + 10 * laneEndsS.length, role: "group", "aria-label": `${plural(calls.length, "call")} on ${node}` }, bars)];
  });
  return h("div.runs", bands, h("div.axis", [0, spanS / 2, spanS].map((s) => h("span", seconds(s)))));
}

/** For each minute: its calls as a bar, the chance that was forecast, and whether it was loaded. */
export function forecastChart(minutes, minuteS) {
  const height = 170;
  const slots = Math.max(minutes.length, 20);
  const first = slots - minutes.length;
  const x = (n) => across((first + n) / slots);
  const top = 2 * Math.ceil(Math.max(1, ...minutes.map((minute) => minute.calls)) / 2);
  const y = (share) => height - (height - 8) * share;
  const columns = minutes.map((minute, n) => {
    const bar = (kind, calls) => calls > 0 && svg(`rect.${kind}`, {
      x: x(n + 0.15), width: across(0.7 / slots),
      y: Math.min(height - 3, y(calls / top)), height: Math.max(3, height - y(calls / top)),
    });
    const kept = minute.loaded ? "rect.loaded" : "rect.unloaded";
    return svg("g",
      svg("title", describeMinute(minute)),
      svg(kept, { x: x(n), width: across(1 / slots), y: 8, height: height - 8 }),
      bar("running", minute.calls),
      bar("starting", minute.cold_starts));
  });
  const steps = minutes.map(({ chance }, n) => {
    const before = minutes[n - 1]?.chance ?? chance;
    return chance !== null && [
      svg("line.chance", { x1: x(n), x2: x(n), y1: y(before), y2: y(chance) }),
      svg("line.chance", { x1: x(n), x2: x(n + 1), y1: y(chance), y2: y(chance) }),
    ];
  });
  const forecasts = minutes.some((minute) => minute.chance !== null);
  const toMs = Date.parse(minutes.at(-1).at) + minuteS * 1000;
  return plot(
    "Calls in each minute, beside the forecast", height, toMs - slots * minuteS * 1000, toMs,
    [0, 0.5, 1].map((share) => [
      rule(y(share), count(share * top)),
      forecasts && rule(y(share), percent(share), "right"),
    ]),
    svg("g", columns),
    svg("g", steps),
  );
}

function describeMinute({ at, calls, cold_starts, chance, loaded, workers }) {
  const forecast = chance === null ? "" : `${percent(chance)} chance of a call; `;
  const kept = loaded ? `loaded, with ${plural(workers, "worker")}` : "not loaded ahead";
  return `${clock(at)}: ${plural(calls, "call")}, ${count(cold_starts)} cold\n${forecast}${kept}`;
}
