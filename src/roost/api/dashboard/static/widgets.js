// The pieces that pages are made of.

import { h } from "./dom.js";
import { UNKNOWN, age, moment } from "./format.js";
import { address } from "./routes.js";

// Below this happiness, a node is shown as crowded.
export const UNHAPPY = 0.7;

export const logo = () => h("img", { src: "v1/dashboard/static/icon.svg", alt: "" });

/** `aside` stands at the right of its title. */
export const card = (title, aside, ...body) =>
  h(
    "section.card",
    { "data-key": title, "aria-label": title },
    h("header", h("h2", title), aside && h("div.aside", aside)),
    body,
  );

export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));

export const tile = (label, value, note, tone) =>
  h("div.card.tile", h("div.label", label), h("div.value", { class: tone }, value), h("div.note", note));

export const badge = (text, tone) => h("span.badge", { class: tone }, text);

const TONES = {
  succeeded: "good", "completed by retries": "good", ready: "good", failed: "bad", silent: "bad", running: "info",
  queued: "warn", draining: "warn", incomplete: "warn",
};
export const status = (name) => h("span.status", { class: TONES[name] }, name);

export const when = (instant) => h("time", { title: moment(instant) }, age(instant));

export const callLink = (id, text) =>
  h("a", { href: address("calls", id), class: !text && "mono" }, text ?? id);
export const jobLink = (id) => h("a.mono", { href: address("jobs", id) }, id);
export const nodeLink = (name) => h("a", { href: address("nodes", "", { q: name }) }, name);
export const nodeName = (name) => h("span.node", { title: name }, name);
export const functionLink = (name) =>
  h("a.name", { href: address("functions", name), title: name }, name);

/** Pairs of a label and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.map(([label, value]) => value && h("div", h("dt", label), h("dd", value))));

/** What is wider than the window scrolls by itself, also from the keyboard. */
export const scroller = (label, content) =>
  h("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, content);

/**
 * A column is [title, cell(row), classes]: `number` is right-aligned, `grow` takes the spare
 * width, and `optional` goes in a narrow window. There, within `.folding`, rows fold into lines
 * and `titled` cells say what they are.
 */
export function table(label, columns, rows, keyOf = () => null) {
  const shown = columns.filter(Boolean);
  const cell = (tag, classes, ...parts) => h(classes ? `${tag}.${classes}` : tag, ...parts);
  const bodyCell = (title, classes, value) =>
    cell("td", classes, { "data-title": title, class: value === null && "unknown" }, value ?? UNKNOWN);
  const head = shown.map(([title, , classes]) => cell("th", classes, { scope: "col" }, title));
  const body = rows.map((row) =>
    h("tr", { "data-key": keyOf(row) },
      shown.map(([title, content, classes]) =>
        bodyCell(title, classes, content(row) ?? null))));
  return scroller(label, h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export const noFunctions = () =>
  empty(
    "No functions yet",
    "Try ", h("code", "roost deploy app.py"), " or ", h("code", "roost run app.py"),
    ". This page follows by itself.",
  );
