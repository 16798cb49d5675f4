// What a call wrote, gave and raised. All of it is the user's, and stays text.

import { h } from "./dom.js";
import { count, moment, seconds, sentence } from "./format.js";
import { terminalLines } from "./terminal.js";
import { badge, card } from "./widgets.js";

const MAX_LOG_CHARS = 200_000;
const MAX_RESULT_CHARS = 20_000;
// A terminal's colours, which would only be noise here.
const COLOURS = /\x1b\[[\d;]*m/g;

const text = (label, content, follows = false) =>
  h("pre", { tabindex: 0, role: "group", "aria-label": label, "data-follow": follows }, content);

/** Follows a call's output, and keeps the end of it. */
export class Log {
  #chunks = [];
  #cursor = "0".repeat(16);
  #cut = false;
  unread = true;
  finished = false;

  constructor(api, id) {
    Object.assign(this, { api, id });
  }

  async load() {
    if (this.finished) return;
    const { logs, cursor, finished } = await this.api.logsOf(this.id, this.#cursor);
    [this.#cursor, this.unread] = [cursor, logs.length > 0];
    this.finished = finished && !logs.length;
    let room = MAX_LOG_CHARS;
    const kept = [];
    for (const chunk of [...this.#chunks, ...logs].reverse()) {
      this.#cut ||= chunk.text.length > room;
      if (room > 0) kept.push({ ...chunk, text: chunk.text.slice(-room) });
      room -= chunk.text.length;
    }
    this.#chunks = kept.reverse();
  }

  /** Each earlier attempt knows where its output ended. A long log's end is stored only with its call's. */
  card({ earlier_attempts: attempts, log_preview }, title = "Logs") {
    const ends = attempts.map((each) => each.log_end).filter(Boolean);
    const byAttempt = Map.groupBy(this.#chunks, (chunk) => ends.filter((end) => end < chunk.id).length);
    const spans = [...byAttempt].map(([earlier, chunks]) => [
      ends.length > 0 && h("span.boundary", `Attempt ${earlier + 1}`),
      terminalLines(chunks).map(({ stream, text }) => h("span", { class: stream === "stderr" && "stderr" }, text)),
    ]);
    if (log_preview) {
      const lines = terminalLines([{ text: log_preview }]).map((each) => each.text);
      spans.push(h("span.boundary", "The log is long. Its end so far:"), h("span", lines));
    }
    const note = this.#cut && ["the end; ", h("code", `roost logs ${this.id}`), " has more"];
    const nothing = h("p.muted", this.finished ? "It wrote nothing." : "It has written nothing yet.");
    return card(title, note, spans.length ? text("Logs", spans, true) : nothing);
  }
}

export function errorCard({ call: { error } }) {
  return error && card(
    "Error",
    badge(error.kind, "bad"),
    h("p.cause", error.type && h("strong", `${error.type}: `), error.message),
    error.traceback && text("Traceback", error.traceback.replace(COLOURS, "")),
  );
}

export function argumentsCard({ call, arguments: shown, keeps_payloads }) {
  if (!call.error || !call.version || !call.attempts || call.http || call.function.startsWith("wsk:")) return null;
  if (!keeps_payloads) {
    return card("Arguments", null, h("p.muted", "Its function has keep_payloads=False, so they are not kept."));
  }
  const lacking = shown === "" ? "It was given none." : "Its worker did not get to describe them, but a rerun begins by showing them.";
  return card("Arguments", [h("code", `roost rerun ${call.id} --pdb`), " runs it again on your machine"],
    shown ? h("pre.wrapped", shown) : h("p.muted", lacking));
}

export function attemptsCard({ earlier_attempts: attempts }) {
  const times = ({ started_at, timing: { queue_s, start_s, run_s }, backoff_s }) => [
    started_at && `Began ${moment(started_at)}`,
    ...[["queued", queue_s], ["starting", start_s], ["running", run_s], ["then backing off", backoff_s]]
      .map(([label, s]) => s > 0 && `${label} ${seconds(s)}`),
  ].filter(Boolean).join(" · ");
  return attempts.length > 0 && card("Earlier attempts", null, h("ul.moves", attempts.map((each, n) =>
    h("li",
      h("p", `Attempt ${n + 1} failed${each.node ? ` on ${each.node}` : ""} (${each.kind}): ${each.message}`),
      h("p.muted", times(each)),
      each.traceback && h("details", h("summary", "Its traceback"), h("pre", each.traceback.replace(COLOURS, "")))))));
}

export function resultCard({ call, result_note }, api) {
  if (call.status !== "succeeded") return null;
  const onclick = ({ target }) =>
    download(call.id, api).catch((error) => (target.textContent = sentence(error.message)));
  const note = result_note && h("p.muted", `${sentence(result_note)}.`);
  if (note && call.result === null) {
    return card("Result", call.result_url && h("button", { onclick }, "Download"), note);
  }
  const json = JSON.stringify(call.result, null, 2);
  const cut = json.length > MAX_RESULT_CHARS;
  const aside = cut && [`the first ${count(MAX_RESULT_CHARS)} characters`, h("button", { onclick }, "Download")];
  return card("Result", aside, note, text("Result", json.slice(0, MAX_RESULT_CHARS)));
}

async function download(id, api) {
  // With any other type, a browser might show it as a page of this origin.
  const file = new Blob([await api.resultOf(id)], { type: "application/octet-stream" });
  const href = URL.createObjectURL(file);
  h("a", { href, download: `result-${id}` }).click();
  URL.revokeObjectURL(href);
}
