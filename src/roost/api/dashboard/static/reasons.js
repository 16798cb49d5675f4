// Why time went where it did, and what Roost does about it.

// By the limit that kept a call in its queue: what it waited for, and what follows.
const LIMITS = {
  data: ["the node that holds its data", "Roost expects waiting there to be quicker than moving the call's large values. A longer queue spills over."],
  cpu: ["a free CPU", "Roost holds CPU-bound calls back so that those running are not slowed. More cores shorten the queue; an SLO goes ahead of it."],
  memory: ["memory", "Roost evicts idle workers first, and reserves a node for a function that has waited for a second."],
  gpu_room: ["room on a GPU", "Roost evicts idle workers first. Functions take turns at the devices."],
  workers: ["a worker", "The nodes have all the workers that --max-workers allows. Functions take turns at them."],
  starts: ["other workers to start", "A node starts only a few workers at once, so that each is ready sooner."],
  max_workers: ["one of its max_workers", "The limit is the function's own. Raise max_workers to run more at once."],
  rate_limit: ["its function's rate_limit", "The limit is the function's own, and counts every attempt on every node."],
  max_concurrency: ["its job's max_concurrency", "The limit is the map's own. Raise max_concurrency to run more at once."],
  labels: ["a node with its labels", "It starts as soon as a node that has them is free, or joins."],
  gpus: ["a node with enough GPUs", "It starts as soon as such a node is free, or joins."],
  sandbox: ["a node with the Docker sandbox", "It starts as soon as such a node is free, or joins."],
  input: ["the node that has its input", "Roost expects waiting there to be quicker than moving the input. A longer queue spills over."],
  turn: ["a function that had waited longer", "Functions take turns, so that none starves."],
  anchor: ["the node of its components", "It can run nowhere else."],
  draining: ["a node that is not draining", "A draining node takes no more calls."],
  silent: ["a node that answers", "A node without a heartbeat gets no calls until it is heard again."],
};

/** For the first of these limits in the order above, which has the lasting ones first. */
export function explainLimits(limits) {
  const known = Object.keys(LIMITS).find((limit) => limits.includes(limit));
  const [what, remedy] = LIMITS[known] ?? [
    limits.join(", ") || "a node",
    "It starts as soon as a node can take it.",
  ];
  return { what, remedy };
}

export const CAUSES = {
  earlier: "on attempts that failed",
  backoff: "backing off between attempts",
  queued: "waiting in the queue",
  starting: "waiting for a worker to start",
  cpu: "computing",
  cpu_wait: "waiting for a CPU",
  asleep: "asleep or in I/O",
  running: "running",
  transit: "on the way to and from its worker",
};

export const REMEDIES = {
  earlier: "Roost tried it again, as its retries allow.",
  queued: "Roost holds calls back while the nodes are busy, so that those running are not slowed. An SLO goes ahead.",
  starting: "Roost learns when calls come, and loads the app ahead of them.",
  cpu: "That is the function's own work, which no placement makes shorter.",
  cpu_wait: "Roost sends each call where it slows others least, but calls or other processes crowded the node. An SLO or min_cores gives it a larger share.",
  asleep: "It used no CPU then, so Roost lets other calls have the cores.",
  transit: "That is messages, large values on their way, and Roost's own processes waiting for a CPU.",
  running: "Its time on a CPU is not known, so Roost cannot split this further.",
};

/** The warmth policy leaves a function with a keep-alive to that. */
export const startRemedy = (reason) =>
  [
    reason && `No worker was warm, because ${reason}.`,
    !reason?.includes("keep-alive") && REMEDIES.starting,
    "Set min_warm to keep a worker ready.",
  ].filter(Boolean).join(" ");

/** `p99<250ms` as {percentile: 99, latencyS: 0.25}. */
export function parseSlo(slo) {
  const [, percentile, time, unit] = slo.match(/^p(.+)<(.+?)(us|ms|s)$/);
  return { percentile: Number(percentile), latencyS: time * { us: 1e-6, ms: 1e-3, s: 1 }[unit] };
}

export const isMissed = ({ slo, latency_s }) => latency_s > parseSlo(slo).latencyS;
