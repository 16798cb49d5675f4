// Functions as rows.

import { sparkline } from "./charts.js";
import { h } from "./dom.js";
import { count, percent, seconds } from "./format.js";
import { phaseBar } from "./phases.js";
import { badge, functionLink, table } from "./widgets.js";

const shareOf = (recent, key) => (recent?.calls ? recent[key] / recent.calls : null);

function nowOf({ running, queued, warm_workers, fused }) {
  const parts = [
    running > 0 && badge(`${count(running)} running`, "info"),
    queued > 0 && badge(`${count(queued)} queued`, "warn"),
  ];
  if (running || queued) return parts;
  if (fused) return badge("fused", "good");
  return h("span.muted", warm_workers ? `${count(warm_workers)} warm` : "no worker");
}

const sloOf = ({ slos: [latest] }) =>
  latest?.jobs
    ? h("span", { title: latest.slo },
      badge(`${percent(latest.percent_in_time / 100)} in time`, latest.met ? "good" : "bad"))
    : null;

const failedOf = ({ recent }) =>
  h("span", { class: recent?.failed > 0 && "bad" }, percent(shareOf(recent, "failed")));

/** `more` are further columns. */
export const functionTable = (functions, more = []) =>
  h("div.folding", table(
    "Functions",
    [
      ["Function", (each) => functionLink(each.name), "lead"],
      ["Now", nowOf],
      ["p50", ({ recent }) => seconds(recent?.p50_s), "number.titled"],
      ["p95", ({ recent }) => seconds(recent?.p95_s), "number.titled"],
      ["Lately", ({ recent }) => recent && sparkline(recent.trend_s), "optional"],
      ["Where the time goes", ({ recent }) => (recent?.calls ? phaseBar(recent.phases) : null), "grow"],
      ["Cold", ({ recent }) => percent(shareOf(recent, "cold")), "number.titled"],
      ["Failed", failedOf, "number.titled"],
      ["SLO", sloOf, "titled"],
      ...more,
    ],
    functions,
    (each) => each.name,
  ));
