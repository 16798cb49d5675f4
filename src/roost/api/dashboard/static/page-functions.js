// All functions, side by side.

import { h } from "./dom.js";
import { filters, textField } from "./filters.js";
import { numberedPager } from "./finder.js";
import { cores, count, size } from "./format.js";
import { functionTable } from "./function-table.js";
import { phaseLegend } from "./phases.js";
import { card, empty, noFunctions } from "./widgets.js";

export const title = "Functions";
export const controls = (route) => filters(route, [textField("q", "Name")]);

const LEARNED = [
  ["Attempts", ({ profile }) => count(profile?.calls ?? 0), "number.optional"],
  ["Cores", ({ profile }) => cores(profile?.cpu_cores), "number.optional"],
  ["Memory", ({ profile }) => size(profile?.peak_memory_bytes), "number.optional"],
];

export function open(route, api) {
  async function load() {
    const listing = await api.get("functions", route.query);
    return { ...listing, unread: listing.functions.some((each) => !each.recent) };
  }
  return { load, view };
}

function view({ functions, count: all, page }) {
  if (!functions.length) return h("div.card", all ? empty("No function has that name") : noFunctions());
  return card(
    "By their latest 200 calls",
    phaseLegend(...functions.map((each) => each.recent?.phases)),
    functionTable(functions, LEARNED),
    numberedPager(page, "function", "the busiest"),
  );
}
