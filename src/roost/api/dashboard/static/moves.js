// Components that Roost has moved, with what it predicted and what came of it.

import { h } from "./dom.js";
import { count, epochS, percent, seconds, sentence, size } from "./format.js";
import { badge, callLink, facts, when } from "./widgets.js";

const MAX_MOVES = 20;

export const latestMoves = (hosts) =>
  hosts
    .flatMap((each) => each.recent?.moves ?? [])
    .sort((a, b) => epochS(b.at) - epochS(a.at))
    .slice(0, MAX_MOVES);

const step = ({ name, from, to, moved }) =>
  h("div.step",
    h("strong", name), h("span.site", from), h("span", { "aria-label": "to" }, "→"),
    h("span.site.marked", to), !moved && badge("not moved", "warn"));

const change = ({ before, after }, format) => `${format(before)}${after ? ` → ${format(after)}` : ""}`;

export const moveList = (moves) =>
  h("ul.moves", moves.map(({ at, components, reason, error, predicted, measured, call }) =>
    h("li",
      components.map(step),
      h("p.muted", when(at), `. ${sentence(reason)}. `, call && callLink(call, "Its host")),
      error && h("p.bad", `It failed: ${error}`),
      facts([
        ["Predicted saving", percent(predicted.gain)],
        ["Measured saving", percent(measured.gain)],
        ["Predicted cost", seconds(predicted.cost_s)],
        ["Measured cost", seconds(measured.cost_s)],
        ["State", size(measured.state_bytes)],
        ["Calls a second", change(measured, (pace) => count(pace.calls_per_s))],
        ["Data handled", change(measured, (pace) => size(pace.bytes_per_s, "/s"))],
      ]))));

export const stayingList = (staying) =>
  h("ul.moves", staying.map(({ name, reason }) => h("li", h("strong", name), h("p.muted", reason))));
