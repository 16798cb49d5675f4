// What surrounds every page: the bar, the keys, the heading, and the news of trouble.

import { Api, ApiError } from "./api.js";
import { h, patch } from "./dom.js";
import { clock, sentence } from "./format.js";
import * as call from "./page-call.js";
import * as calls from "./page-calls.js";
import * as oneFunction from "./page-function.js";
import * as functions from "./page-functions.js";
import * as graph from "./page-graph.js";
import * as job from "./page-job.js";
import * as jobs from "./page-jobs.js";
import * as nodes from "./page-nodes.js";
import * as overview from "./page-overview.js";
import { poll } from "./poller.js";
import { address, currentRoute } from "./routes.js";
import { switchTheme } from "./theme.js";
import { empty, logo } from "./widgets.js";

// A page has a `title`, may have `controls(route)`, and `open(route, api)` gives its
// `load()` and `view(data)`. Each section has a list, and may have a page for one of its things.
const SECTIONS = new Map([
  ["", [overview]],
  ["nodes", [nodes]],
  ["functions", [functions, oneFunction]],
  ["calls", [calls, call]],
  ["jobs", [jobs, job]],
  ["graph", [graph]],
]);

// A pointer that has rested for this long is not about to click.
const POINTING_MS = 3000;

const pageOf = (route) => SECTIONS.get(route.section)?.[route.name ? 1 : 0];

export class Frame {
  #content = h("div.content");
  #heading = h("div.heading");
  #banner = h("div.banner", { role: "alert" });
  #main = h("main", { tabindex: -1 }, this.#banner, this.#heading, this.#content);
  #nav = h("nav", { "aria-label": "Pages" });
  #live = h("button.live", { onclick: () => this.#pause(), title: "Pause or resume updates" });
  #picker = h("span.picker");
  #brand = h("a.brand", logo(), "Roost");
  #paused = false;
  #pointedAtMs = -Infinity;
  #run = new AbortController();

  constructor(token, session, logOut) {
    this.token = token;
    this.logOut = logOut;
    this.namespaces = session.namespaces;
    const tools = h(
      "div.tools",
      this.#picker,
      this.#live,
      h("button.quiet", { onclick: switchTheme, title: "Switch between light and dark" }, "Theme"),
      h("button.quiet", { onclick: () => logOut() }, "Log out"),
    );
    document.body.replaceChildren(
      h("button.skip", { onclick: () => this.#main.focus() }, "Skip to the page"),
      h("header.bar", this.#brand, this.#nav, tools),
      this.#main,
      h(
        "footer",
        `Roost ${session.version} · `, h("kbd", "1"), "–", h("kbd", SECTIONS.size), " pages · ",
        h("kbd", "/"), " search",
      ),
    );
    document.onkeydown = (event) => this.#onKey(event);
    this.#content.onpointermove = () => (this.#pointedAtMs = performance.now());
    // So that Back returns to the same place in a list.
    this.#main.onclick = ({ target }) =>
      target.closest("a") && history.replaceState({ scrollY: window.scrollY }, "");
    this.#showState("live");
    this.show({ focus: false });
  }

  close() {
    this.#run.abort();
    document.onkeydown = null;
  }

  show({ focus = true } = {}) {
    const route = currentRoute();
    const page = pageOf(route);
    // An address without a namespace gets this tab's, so that a copy of it shows the same.
    const preferred = [this.namespace, "default", this.namespaces[0]];
    this.namespace = route.namespace ?? preferred.find((name) => this.namespaces.includes(name));
    history.replaceState(history.state, "", address(route.section, route.name, { ...route.query, ns: this.namespace }));
    this.#brand.href = address("");
    this.#drawPicker();
    const title = page ? [page.title, route.name].join(" ").trim() : "No such page";
    document.title = `${title} · Roost`;
    patch(this.#nav, [...SECTIONS].map(([section, [list]]) =>
      h("a", { href: address(section), "aria-current": section === route.section && "page" },
        list.title)));
    const name = page && route.name ? [h("span.muted", page.title), " ", route.name] : title;
    this.#heading.replaceChildren(h("h1", name), page?.controls?.(route) ?? "");
    this.#content.replaceChildren(h("p.loading", "Loading…"));
    if (focus) {
      this.#main.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    this.reload();
  }

  reload() {
    this.#run.abort();
    const { signal } = (this.#run = new AbortController());
    const route = currentRoute();
    if (!pageOf(route)) {
      patch(this.#content, empty("Nothing is at this address", h("a", { href: address("") }, "Overview")));
      return;
    }
    let shownAt = null;
    let scrollY = history.state?.scrollY ?? null;
    const api = new Api(this.token, this.namespace, signal);
    const page = pageOf(route).open(route, api);
    const onData = (data) => {
      shownAt = Date.now();
      this.#banner.replaceChildren();
      this.#showState("live");
      patch(this.#content, page.view(data));
      if (scrollY !== null) scrollTo(0, scrollY);
      scrollY = null;
      this.#readNamespaces(api);
    };
    const onError = (error) => this.#onError(error, shownAt);
    poll(page, { signal, isPaused: () => this.#paused || this.#holds(), onData, onError });
  }

  #onError(error, shownAt) {
    if (!(error instanceof ApiError)) reportError(error);
    if (error.status === 401) return this.logOut(error.message);
    const message = `${sentence(error.message)}.`;
    const passing = error.status === 0 || error.status >= 500;
    this.#showState(passing ? "offline" : "live");
    const stale = shownAt ? ` This is how things stood at ${clock(shownAt)}.` : "";
    patch(this.#banner, passing && `${message}${stale} Trying again…`);
    if (passing && shownAt) return;
    const title = error.status === 404 ? "Not found" : "This cannot be shown";
    const hint = error.status === 0 ? ["Is ", h("code", "roost serve"), " running?"] : message;
    this.#content.replaceChildren(h("div.card", empty(title, hint)));
  }

  /** The rows of a list would move away from under the reader's pointer or focus. */
  #holds() {
    const pointing = performance.now() - this.#pointedAtMs < POINTING_MS;
    const held = this.#content.querySelector(`.moving tbody ${pointing ? ":is(:hover, :focus-visible)" : ":focus-visible"}`);
    if (held) this.#showState("held");
    return Boolean(held);
  }

  #showState(state) {
    this.#live.dataset.state = this.#paused ? "paused" : state;
    this.#live.textContent = sentence(this.#live.dataset.state);
  }

  #pause() {
    this.#paused = !this.#paused;
    this.#showState("live");
    if (!this.#paused) this.reload();
  }

  async #readNamespaces(api) {
    this.namespaces = (await api.get("session").catch(() => this)).namespaces;
    this.#drawPicker();
  }

  #drawPicker() {
    const names = [...new Set([...this.namespaces, this.namespace])];
    // A call or a function of one namespace is not in another.
    const onchange = (event) => (location.hash = address(currentRoute().section, "", { ns: event.target.value }));
    const options = names.map((name) => h("option", { value: name, selected: name === this.namespace }, name));
    patch(this.#picker, names.length === 1
      ? h("span.muted", { title: "Namespace" }, this.namespace)
      : h("select", { "aria-label": "Namespace", "data-key": this.namespace, onchange }, options));
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape") this.#main.focus({ preventScroll: true });
      return;
    }
    const section = [...SECTIONS.keys()][Number(event.key) - 1];
    if (section !== undefined) location.hash = address(section);
    if (event.key === "/") {
      event.preventDefault();
      if (!this.#heading.querySelector("input, select")) {
        history.pushState(null, "", address("calls"));
        this.show();
      }
      this.#heading.querySelector("input, select").focus();
    }
  }
}
