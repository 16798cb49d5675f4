// One job: its progress, the call that decided how it went, and its calls on one axis of time.

import { callLegend, callTable } from "./call-table.js";
import { h } from "./dom.js";
import { filters, statusField } from "./filters.js";
import { Finder } from "./finder.js";
import { count, moment, plural, seconds } from "./format.js";
import { STATES, jobStatus, progress, sizeOf } from "./job-progress.js";
import { Log, errorCard } from "./output.js";
import { swatch } from "./phases.js";
import { reasonsCard } from "./placement.js";
import { parseSlo } from "./reasons.js";
import { verdict } from "./verdict.js";
import { badge, callLink, card, empty, facts, functionLink, jobLink } from "./widgets.js";

export const title = "Job";
export const controls = (route) => filters(route, [statusField]);

export function open({ name: id, query }, api, redraw) {
  const finder = new Finder(api, "calls", { ...query, job: id }, redraw);
  let job, telling, log;
  async function load() {
    const failures = api.get("calls", { job: id, status: "failed" });
    const [found, failed] = await Promise.all([api.get("job", { id }), failures, finder.load()]);
    const call = failed.calls[0] ?? found.slowest;
    const ownLog = call && (log?.id === call.id ? log : new Log(api, call.id));
    const [explanation] = await Promise.all([call && api.get("call", { id: call.id }), ownLog?.load()]);
    [job, telling, log] = [found, explanation, ownLog];
    return { unread: log?.unread, settled: hasEnded(job) && log?.finished };
  }
  const view = () => {
    const calls = finder.rows;
    const list = calls.length ? callTable(calls, { together: true, named: false }) : empty("No such calls");
    return [
      summary(job),
      telling && tellingCard(telling, job),
      telling && errorCard(telling),
      card("Its calls", calls.length > 0 && callLegend(calls), list, finder.footer()),
      telling && log.card(telling.earlier_attempts, `The logs of ${telling.call.id}`),
      telling && reasonsCard(telling, `Why ${telling.call.id} ran where it did`),
    ];
  };
  return { load, view };
}

// Until it has a total, a job may be given more calls.
const hasEnded = (job) => job.total !== null && ["succeeded", "failed", "cancelled"].includes(job.status);

function tellingCard(explanation, { slowest_of }) {
  const slowest = slowest_of ? `The slowest of its latest ${count(slowest_of)} calls` : "Its slowest call";
  const { id, status } = explanation.call;
  return card(status === "failed" ? "Its latest failed call" : slowest, callLink(id), verdict(explanation, false));
}

function summary(job) {
  const timed = hasEnded(job) && job.span_s !== null;
  const slo = job.slowest?.slo;
  const timeliness = slo && timed &&
    badge(...(job.span_s > parseSlo(slo).latencyS ? ["late", "bad"] : ["in time", "good"]));
  const unsuccessful = job.status !== "running" && job.failed + job.cancelled > 0;
  return card(
    "Progress",
    job.status && h("div.legend", STATES.map((state) => swatch(state, `${count(job[state])} ${state}`))),
    h("div.thick", progress(job)),
    facts([
      ["Function", functionLink(job.function)],
      ["Status", jobStatus(job)],
      ["Size", job.status && plural(sizeOf(job), "call")],
      ["Took", timed && seconds(job.span_s)],
      ["SLO", slo && [slo, " ", timeliness]],
      ["Created", moment(job.created_at)],
      ["At most at once", job.max_concurrency && count(job.max_concurrency)],
      ["Made by", job.parent && callLink(job.parent)],
      ["Retry of", job.retry_of && jobLink(job.retry_of)],
      ["Retried as", job.retried_as && jobLink(job.retried_as)],
    ]),
    unsuccessful && !job.retried_as &&
      h("p.muted", h("code", `roost retry ${job.id}`), " runs again what did not succeed."),
  );
}
