// Each node's load, and which functions sit on which of its cache domains.

import { meter } from "./charts.js";
import { h } from "./dom.js";
import { filters, textField } from "./filters.js";
import { numberedPager } from "./finder.js";
import { cores, count, percent, plural, size } from "./format.js";
import { swatch } from "./phases.js";
import { address } from "./routes.js";
import { UNHAPPY, badge, card, empty, status } from "./widgets.js";

export const title = "Nodes";
export const controls = (route) => filters(route, [textField("q", "Name")]);

const FULL = 0.9;

export const open = (route, api) => ({
  load: () => api.get("nodes", route.query),
  view: (cluster) => view(cluster, api.namespace),
});

function view({ nodes, count: all, page, absent, policy }, namespace) {
  const missing = absent.length > 0 && card("Not connected", null, h("p", absent.join(", ")));
  if (!nodes.length) {
    const hint = ["Start the server with ", h("code", "--nodes 1"), ", or add a machine with ", h("code", "roost node --join"), "."];
    return [h("div.card", all ? empty("No node has that name") : empty("No nodes", hint)), missing];
  }
  const byName = nodes.toSorted((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  return [
    h("div.intro",
      h("p.muted", `Calls are placed by the ${policy} policy. Happiness is the CPU that a node's work is given over what it wants.`),
      h("div.legend", swatch("busy", "running"), swatch("fused", "fused"), swatch("idle", "idle"))),
    h("div.nodes", byName.map((node) => nodeCard(node, namespace))),
    numberedPager(page, "node", "the least happy"),
    missing,
  ];
}

function nodeCard(node, namespace) {
  const load = (label, used, capacity, text) =>
    meter(label, used / capacity, text, used / capacity > FULL && "warn");
  const rate = (label, used, capacity) =>
    load(label, used, capacity, `${size(used, "/s")} of ${size(capacity, "/s")}`);
  const reservedBytes = node.memory_bytes - node.free_memory_bytes;
  const tone = node.happiness < UNHAPPY ? "warn" : "good";
  const others = node.foreign_cores === null ? "" : `; other processes use ${cores(node.foreign_cores)} cores`;
  return card(
    node.name,
    [node.sandbox === "docker" && badge("docker"), node.labels.map((label) => badge(label)), status(node.status)],
    h("div.meters",
      h("div.wide", meter("Happiness", node.happiness, h("strong", percent(node.happiness)), tone)),
      load("CPU wanted", node.desired_cores, node.available_cores, `${cores(node.desired_cores)} of ${cores(node.available_cores)} cores`),
      load("Memory", reservedBytes, node.memory_bytes,
        `${size(node.used_memory_bytes)} used, ${size(reservedBytes)} reserved of ${size(node.memory_bytes)}`),
      rate("Disk", node.io_bytes_per_s, node.disk_bytes_per_s),
      rate("Network", node.net_bytes_per_s, node.link_bytes_per_s),
      node.gpus.map((gpu, n) => meter(`GPU ${n}`, gpu.taken_fraction,
        `${percent(gpu.taken_fraction)} given out, ${percent(gpu.busy_fraction)} busy, ${size(gpu.used_bytes)} used`))),
    domainMap(node, namespace),
    h("p.muted",
      h("a", { href: address("calls", "", { node: node.name }) }, `${plural(node.running, "call")} running`),
      others),
  );
}

/** Whether two sets in cpuset syntax share a CPU. */
function overlap(a, b) {
  const ranges = (cpus) => cpus.split(",").map((range) => range.split("-").map(Number));
  return ranges(a).some((x) => ranges(b).some((y) => x[0] <= y.at(-1) && y[0] <= x.at(-1)));
}

function domainMap(node, namespace) {
  const chips = (functions) => functions.map((each) => functionChip(each, namespace));
  const others = node.other_workers > 0 && h("span.seat", plural(node.other_workers, "other worker"));
  const box = (kind, label, note, seats, nobody) =>
    h(`div.${kind}`,
      h("div.label", h("strong", label), h("span.muted", note)),
      h("div.seats", seats.some(Boolean) ? seats : h("span.muted", nobody)));
  const where = ({ cpus, mems }) => `CPU${/[-,]/.test(cpus) ? "s" : ""} ${cpus}${mems ? ` · NUMA node ${mems}` : ""}`;
  if (node.domains.length < 2) {
    const note = where(node.domains[0] ?? { cpus: node.cpus.join(",") });
    const seats = [...chips(node.functions), others];
    return h("div.domains", box("domain", "One cache domain", note, seats, "No workers"));
  }
  const floating = node.functions.filter((each) => !each.cpus);
  return h("div.domains",
    node.domains.map((domain, n) => {
      const pinned = node.functions.filter((each) => each.cpus && overlap(each.cpus, domain.cpus));
      return box("domain", `Cache domain ${n}`, where(domain), chips(pinned), "Nothing pinned");
    }),
    box("floating", "Not pinned", "any domain", [...chips(floating), others], "No workers"));
}

function functionChip({ namespace, name, workers, busy, fused }, shownNamespace) {
  const own = namespace === shownNamespace;
  const label = own ? name : `${namespace}/${name}`;
  const idle = workers - busy - fused;
  const title = `${label}: ${busy} running, ${fused} fused, ${idle} idle`;
  const dots = Object.entries({ busy, fused, idle }).map(([state, number]) =>
    number > 0 && swatch(state, count(number)));
  return h(own ? "a.seat" : "span.seat",
    { href: own && address("functions", name), title, "data-key": label },
    h("span.name", label), dots);
}
