// Requests to the server that served the page.

import { setServerTime } from "./format.js";

const PATIENCE_MS = 15_000;

/** With status 0 if there was no answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// A header is a string of bytes.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// A result may hold integers that a JavaScript number would round.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
    ? JSON.rawJSON(context.source)
    : value;

export class Api {
  constructor(token, namespace, signal = new AbortController().signal) {
    this.signal = signal;
    this.namespace = namespace;
    this.headers = { Authorization: `Bearer ${asBytes(token)}` };
    if (namespace) this.headers["Roost-Namespace"] = encodeURIComponent(namespace);
  }

  /** One of the dashboard's own routes. */
  get(name, query = {}) {
    const given = Object.entries(query).filter(([, value]) => value);
    const read = async (reply) => JSON.parse(await reply.text(), name === "call" ? keepDigits : null);
    return this.#read(`v1/dashboard/${name}?${new URLSearchParams(given)}`, read);
  }

  logsOf(id, after) {
    return this.#read(`v1/calls/${encodeURIComponent(id)}/logs?after=${after}&limit=10000`, (r) => r.json());
  }

  resultOf(id) {
    const path = `v1/calls/${encodeURIComponent(id)}/result`;
    return this.#read(path, (reply) => reply.arrayBuffer(), this.signal);
  }

  async #read(path, read, signal) {
    signal ??= AbortSignal.any([this.signal, AbortSignal.timeout(PATIENCE_MS)]);
    let reply;
    try {
      reply = await fetch(path, { headers: this.headers, signal, cache: "no-store" });
      if (reply.ok) {
        const now = Number(reply.headers.get("Roost-Time"));
        if (now) setServerTime(now);
        return await read(reply);
      }
    } catch {
      throw new ApiError(0, "the server does not answer");
    }
    const refusal = await reply.json().catch(() => null);
    throw new ApiError(reply.status, refusal?.error?.message ?? `it answered ${reply.status}`);
  }
}
