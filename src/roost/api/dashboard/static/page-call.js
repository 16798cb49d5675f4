// One call: where its time went, what it wrote and raised, and why it ran where it did.

import { callLegend, callTable } from "./call-table.js";
import { h } from "./dom.js";
import { verdict } from "./findings.js";
import { count, moment, percent, plural, seconds, size, sum } from "./format.js";
import { moveList, stayingList } from "./moves.js";
import { Log, argumentsCard, attemptsCard, errorCard, resultCard } from "./output.js";
import { PHASES, phaseBar, phaseLegend, swatch, totalOf } from "./phases.js";
import { reasonsCard } from "./placement.js";
import { address } from "./routes.js";
import { callLink, card, facts, functionLink, jobLink, nodeLink, status, table } from "./widgets.js";

export const title = "Call";

export function open({ name: id }, api) {
  const log = new Log(api, id);
  async function load() {
    const explanation = await api.get("call", { id });
    const made = (status) => api.get("calls", { parent: id, status });
    const [children, failed] = await Promise.all([made(), explanation.children?.failed && made("failed"), log.load()]);
    // Failed ones are listed however early they were.
    const latest = new Set(children.calls.map((call) => call.id));
    children.calls.push(...(failed?.calls ?? []).filter((call) => !latest.has(call.id)));
    const unfinished = [explanation.call, ...children.calls].some((call) =>
      call.status === "queued" || call.status === "running");
    return { explanation, children, unread: log.unread, settled: log.finished && !unfinished && explanation.children };
  }
  const view = ({ explanation, children }) => [
    summaryCard(explanation),
    errorCard(explanation),
    argumentsCard(explanation),
    attemptsCard(explanation),
    childrenCard(id, children, explanation.children),
    h("div.columns",
      h("div.stack", log.card(explanation), resultCard(explanation, api)),
      usageCard(explanation)),
    reasonsCard(explanation, explanation.queue ? "Why it waits" : "Why it ran where it did"),
    explanation.moves.length > 0 && card("Migrations", null, moveList(explanation.moves.toReversed())),
    explanation.staying.length > 0 && card("Components that stay", null, stayingList(explanation.staying)),
  ];
  return { load, view };
}

function summaryCard(explanation) {
  const { call, phases, usual_phases } = explanation;
  const rows = [["This call", phases], ["Usual", usual_phases]].filter(([, each]) => each);
  const spanS = Math.max(...rows.map(([, phases]) => totalOf(phases)));
  return card(
    "Timeline",
    phaseLegend(...rows.map(([, phases]) => phases)),
    verdict(explanation.verdict),
    totalOf(rows[0][1]) > 0 && h("div.timelines", rows.map(([label, phases]) =>
      [h("span", label), phaseBar(phases, spanS), h("span.number", seconds(totalOf(phases)))])),
    facts([
      ["Function", functionLink(call.function)],
      ["Status", status(call.status)],
      ["Node", call.node && nodeLink(call.node)],
      ["Start", call.start],
      ["Request", call.http && `${call.http.method} ${call.http.path} → ${call.http.status ?? "no answer"}`],
      ["Stream", call.streamed && !call.http && "sent to its reader"],
      ["Batch", call.batch?.size > 1 && [`${count(call.batch.size)} items, with `, callLink(call.batch.first_call)]],
      ["GPU", call.gpu && `${call.gpu.devices.join(", ")}: ${size(call.gpu.memory_bytes)}, ${percent(call.gpu.busy_fraction)} busy`],
      ["SLO", explanation.shares.grant?.slo],
      ["Created", moment(call.created_at)],
      ["Attempts", call.attempts > 1 && count(call.attempts)],
      ["Next attempt", explanation.queue?.retry_at && moment(explanation.queue.retry_at)],
      ["Job", call.job && jobLink(call.job)],
      ["Input index", call.job_index !== null && count(call.job_index)],
      ["Made by", call.parent && callLink(call.parent)],
      ["Delayed until", call.due_at && moment(call.due_at)],
      ["Scheduled for", call.scheduled_at && moment(call.scheduled_at)],
      ["Version", call.version && h("span.mono", call.version)],
    ]),
  );
}

function childrenCard(id, { calls, next }, counts) {
  const states = Object.entries(counts ?? {});
  const total = counts && `${plural(sum(Object.values(counts)), "call")}: ${states.map(([state, n]) => `${count(n)} ${state}`).join(", ")}.`;
  const all = h("a", { href: address("calls", "", { parent: id }) }, "All the calls that it made");
  return calls.length > 0 && card(
    "Calls that it made",
    callLegend(calls),
    h("p", total, next && " These are the latest, and the latest that failed."),
    callTable(calls.toReversed(), { together: true }),
    next && h("div.more", all),
  );
}

function usageCard(explanation) {
  const { call: { usage, start }, usual, phases: own, usual_phases: average } = explanation;
  if (!start) return null;
  const times = Object.keys(PHASES)
    .filter((name) => own[name] || average?.[name])
    .map((name) => [swatch(name, PHASES[name]), seconds(own[name] ?? 0), seconds(average?.[name])]);
  const bytes = (label, key, usualBytes) =>
    [label, (usage.partial.includes(key) ? "at least " : "") + size(usage[key]), size(usualBytes)];
  const overRun = (rate) => (typeof rate === "number" ? rate * usual.run_s : null);
  const rows = [
    ...times,
    bytes("disk", "io_bytes", overRun(usual?.io_bytes_per_s)),
    bytes("network", "net_bytes", overRun(usual?.net_bytes_per_s)),
    bytes("peak memory", "peak_memory_bytes", usual?.peak_memory_bytes),
  ];
  return card(
    "What it used",
    null,
    table("Usage", [
      ["Of", (row) => row[0]],
      ["This call", (row) => row[1], "number"],
      ["Usual", (row) => row[2], "number"],
    ], rows),
    usage.shared && h("p.muted", "Other calls ran in its worker meanwhile, so this is an equal share of their usage."),
  );
}
