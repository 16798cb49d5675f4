// Findings and a call's verdict, as the server has worded them.

import { h } from "./dom.js";
import { address, currentNamespace } from "./routes.js";

const TONES = { down: "bad", failure: "bad", slo: "bad" };

/** Only a remedy is Roost's own text throughout, with commands in backticks. */
const withCode = (text) => text.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

function placeOf({ namespace, function: name, call }) {
  if (call) return address("calls", call, { ns: namespace });
  if (name) return address("functions", name, { ns: namespace });
  return namespace ? address("", "", { ns: namespace }) : address("nodes");
}

export const findingList = (findings) =>
  h("ul.findings", findings.map((each) => {
    const { kind, cause, namespace, subject, text, error, remedy } = each;
    const place = namespace && namespace !== currentNamespace() ? `${namespace}/` : "";
    return h("li", { class: TONES[kind] ?? "warn", "data-key": `${kind} ${cause} ${namespace} ${subject}` },
      h("a", { href: placeOf(each) }, h("strong", place, subject), " ", text),
      error && h("p", error),
      h("p.muted", withCode(remedy)));
  }));

export const verdict = ({ headline, causes }) =>
  h("div.verdict", h("p", h("strong", headline)),
    causes.map(({ text, remedy }) => h("p", text && `${text} `, h("span.muted", withCode(remedy)))));
