// The search for jobs.

import { h } from "./dom.js";
import { filters, textField } from "./filters.js";
import { find, pager } from "./finder.js";
import { count } from "./format.js";
import { STATES, jobStatus, progress, sizeOf } from "./job-progress.js";
import { swatch } from "./phases.js";
import { card, empty, functionLink, jobLink, table, when } from "./widgets.js";

export const title = "Jobs";
export const controls = (route) => filters(route, [textField("q", "Function or job id")]);

const counted = (cell) => (job) => (job.status ? cell(job) : null);
const COLUMNS = [
  ["Job", (job) => jobLink(job.id), "lead"],
  ["Function", (job) => functionLink(job.function)],
  ["Status", jobStatus],
  ["Progress", progress, "grow"],
  ["Succeeded", counted((job) => `${count(job.succeeded)} of ${count(sizeOf(job))}`), "number"],
  ["Failed", counted((job) => h("span", { class: job.failed > 0 && "bad" }, count(job.failed))), "number.titled"],
  ["Created", (job) => when(job.created_at), "number.optional"],
];

export function open({ query }, api) {
  const nothing = () => {
    if (query.q) return empty("No job matches");
    return empty("No jobs yet", "A job is the calls of one ", h("code", "function.map(inputs)"), ".");
  };
  const view = (page) => {
    const jobs = page.rows;
    return card(
      "Newest first",
      jobs.length > 0 && h("div.legend", STATES.map((state) => swatch(state, state))),
      jobs.length ? h("div.moving.folding", table("Jobs", COLUMNS, jobs, (job) => job.id)) : nothing(),
      pager(page, "job"),
    );
  };
  return { load: () => find(api, "jobs", query), view };
}
