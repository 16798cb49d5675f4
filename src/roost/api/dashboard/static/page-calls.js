// The search for calls.

import { callLegend, callTable } from "./call-table.js";
import { h } from "./dom.js";
import { choiceField, filters, statusField, textField } from "./filters.js";
import { find, pager } from "./finder.js";
import { card, empty } from "./widgets.js";

export const title = "Calls";

const FIELDS = [
  textField("q", "Function, id or error"),
  textField("error", "Error text"),
  textField("node", "Node"),
  statusField,
  choiceField("start", "Start", [["", "Any start"], ["cold", "cold"], ["fork", "fork"], ["warm", "warm"]]),
  choiceField("min_s", "Length", [
    ["", "Any length"], ["0.01", "over 10 ms"], ["0.1", "over 100 ms"], ["1", "over 1 s"],
    ["10", "over 10 s"], ["60", "over 1 min"],
  ]),
];

export const controls = (route) => filters(route, FIELDS, ["function", "job", "parent"]);

export function open({ query }, api) {
  const nothing = () => {
    if (Object.keys(query).length) return empty("No call matches", query.node && "A node needs its whole name.");
    return empty("No calls yet", "Try ", h("code", "roost call APP.FUNCTION"), " or ", h("code", "roost run app.py"), ".");
  };
  const view = (page) => {
    const calls = page.rows;
    const legend = calls.length > 0 && callLegend(calls);
    return card("Newest first", legend, calls.length ? callTable(calls) : nothing(), pager(page, "call"));
  };
  return { load: () => find(api, "calls", query), view };
}
