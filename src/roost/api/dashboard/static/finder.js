// One page of a list, which the server searches a bounded step at a time.

import { h } from "./dom.js";
import { moment, plural } from "./format.js";
import { address, currentRoute } from "./routes.js";

// A search goes on through older records until it has found this many.
const ENOUGH = 25;

/** `what` is `calls` or `jobs`. A page that took several steps is `settled`, and is read seldom. */
export async function find(api, what, query) {
  let { [what]: rows, next } = await api.get(what, query);
  const settled = Boolean(next) && rows.length < ENOUGH;
  while (next && rows.length < ENOUGH) {
    const found = await api.get(what, { ...query, before: next.before });
    [rows, next] = [[...rows, ...found[what]], found.next];
  }
  return { rows, next, settled };
}

/** For a list with numbered pages. `order` says what is on the first. */
export function numberedPager({ number, pages, items }, noun, order) {
  const { section, name, query } = currentRoute();
  const link = (page, text) => h("a", { href: address(section, name, { ...query, page }) }, text);
  return pages > 1 && h("div.more",
    h("span.muted", `Page ${number} of ${pages}, of ${plural(items, noun)}, ${order} first.`),
    h("div.aside", number > 1 && link(number - 1, "Previous"), number < pages && link(number + 1, "Next")));
}

export function pager({ rows, next }, noun) {
  const { section, name, query } = currentRoute();
  const link = (before, text) => h("a", { href: address(section, name, { ...query, before }) }, text);
  return (next || query.before) && h("div.more",
    h("span.muted", `${plural(rows.length, noun)}${next ? `, back to ${moment(next.at)}` : ". There are no older ones"}.`),
    h("div.aside", query.before && link("", "Newest"), next && link(next.before, "Older")));
}
