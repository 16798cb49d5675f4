// One job: its progress, the call that decided how it went, and its calls on one axis of time.

import { callLegend, callTable } from "./call-table.js";
import { runsChart } from "./charts.js";
import { h } from "./dom.js";
import { filters, statusField } from "./filters.js";
import { find, pager } from "./finder.js";
import { verdict } from "./findings.js";
import { count, moment, plural, seconds, size } from "./format.js";
import { STATES, jobStatus, progress, sizeOf } from "./job-progress.js";
import { Log, errorCard } from "./output.js";
import { swatch } from "./phases.js";
import { reasonsCard } from "./placement.js";
import { address } from "./routes.js";
import { badge, callLink, card, empty, facts, functionLink, jobLink, table } from "./widgets.js";

export const title = "Job";
export const controls = (route) => filters(route, [statusField]);

export function open({ name: id, query }, api) {
  let log;
  async function load() {
    const [job, page] = await Promise.all([api.get("job", { id }), find(api, "calls", { ...query, job: id })]);
    const call = job.failures[0]?.calls[0] ?? job.slowest;
    log = call && (log?.id === call.id ? log : new Log(api, call.id));
    const [telling] = await Promise.all([call && api.get("call", { id: call.id }), log?.load()]);
    return { job, page, telling, unread: log?.unread, settled: hasEnded(job) && !job.retried_as && log?.finished };
  }
  const view = ({ job, page, telling }) => {
    const calls = page.rows;
    const list = calls.length ? callTable(calls, { together: true, named: false }) : empty("No such calls");
    return [
      summary(job),
      job.failures.length > 0 && failuresCard(job),
      telling && tellingCard(telling, job),
      telling && errorCard(telling),
      job.runs.length > 0 && card("By node", job.latest_read && `its latest ${count(job.latest_read)} calls`, runsChart(job.runs)),
      card("Its calls", calls.length > 0 && callLegend(calls), list, pager(page, "call")),
      telling && log.card(telling, `The logs of ${telling.call.id}`),
      telling && reasonsCard(telling, `Why ${telling.call.id} ran where it did`),
    ];
  };
  return { load, view };
}

function failuresCard({ id, failed, failures }) {
  const columns = [
    ["Index", (call) => call.index, "number"],
    ["Call", (call) => callLink(call.id)],
    ["Input", (call) => call.arguments && h("span.mono", call.arguments), "wrap"],
    ["Error", (call) => call.error, "wrap"],
  ];
  const grouped = failures.reduce((total, each) => total + each.count, 0);
  return card("Failed inputs", grouped < failed && `${count(grouped)} of ${count(failed)}`,
    failures.map(({ cause, count: all, calls }) => [
      h("p", h("strong", `${count(all)} ${cause}`), all > calls.length && h("span.muted", ` · the first ${calls.length}`)),
      table(cause, columns, calls, (call) => call.id),
    ]),
    h("div.more", h("a", { href: address("jobs", id, { status: "failed" }) }, "List all that failed")));
}

// Until it has a total, a job may be given more calls.
const hasEnded = (job) => job.total !== null && ![null, "running", "incomplete"].includes(job.status);

function tellingCard(explanation, { latest_read }) {
  const slowest = latest_read ? `The slowest of its latest ${count(latest_read)} calls` : "Its slowest call";
  const { id, status } = explanation.call;
  return card(status === "failed" ? "One that failed" : slowest, callLink(id), verdict(explanation.verdict));
}

function summary(job) {
  const timed = hasEnded(job) && job.span_s !== null;
  const slo = job.slowest?.slo;
  const timeliness = slo && timed &&
    badge(...(job.span_s > job.target_s ? ["late", "bad"] : ["in time", "good"]));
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
      [job.latest_read ? `Moved for its latest ${count(job.latest_read)}` : "Moved", job.moved_bytes !== null && `${size(job.moved_bytes)}; ${size(job.avoided_bytes)} avoided`],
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
