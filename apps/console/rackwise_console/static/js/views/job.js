// One job: what it asked for, what it has, and why.

import { evictJob, releaseJob } from "../dialogs/jobs.js";
import { h } from "../dom.js";
import { count, mib, moment, number, share, span, watts, words } from "../format.js";
import { badge, facts, heading, simulatedBadge, table } from "../parts/blocks.js";
import { explanation } from "../parts/explanation.js";
import { button } from "../parts/fields.js";
import { asked, stateBadge } from "../parts/job_text.js";
import { itemLink } from "../route.js";
import { mayOperate, mayRunJobs } from "../session.js";

const NODES_NAMED = 8;

export const job = {
  title: () => "Job",
  source: "job",
  render({ data, instead }) {
    if (!data) return [heading({ title: "Job", back: "Jobs" }), instead];
    const { allocation } = data;
    return [
      heading({ title: allocation.job.id, back: "Jobs", badges: badges(allocation) }, controls(allocation)),
      [warnings(allocation), summary(allocation), why(data), placement(allocation, data.shards)],
    ];
  },
};

function badges({ state, job: { external, preemptible }, shards = [] }) {
  const isSimulated = shards.some((shard) => shard.simulated);
  return [
    stateBadge(state),
    external && badge("External"),
    preemptible && badge("Preemptible"),
    isSimulated && simulatedBadge(),
  ];
}

function controls(allocation) {
  const { state } = allocation;
  const isLive = ["pending", "active", "evicting"].includes(state);
  return [
    mayOperate() && state === "active" && button("Evict", () => evictJob(allocation)),
    mayRunJobs() && isLive && button(state === "pending" ? "Leave the queue" : "Release", () => releaseJob(allocation)),
  ];
}

function warnings({ state, alerts = [], end_reason, end_message = "", eviction_deadline, successor_id }) {
  const deadline = state === "evicting" ? ` It must stop by ${moment(eviction_deadline)}.` : "";
  const successor = successor_id && [" ", h("a", { href: itemLink("jobs", successor_id) }, "It was queued again.")];
  return [
    end_reason && h("p.note.warn", `${words(end_reason)}${end_message && ": "}${end_message}.${deadline}`, successor),
    alerts.map((alert) => h("p.note.bad", alert)),
  ];
}

function summary({ id, job: of, grant_time, queue_time }) {
  return h(
    "section.card.padded",
    facts([
      ["Asks for", asked(of)],
      ["Tenant", of.tenant],
      ["User", of.user],
      ["Pool", of.pool],
      ["Class", `${words(of.workload_class ?? "interactive")}, priority ${number(of.priority)}`],
      of.selector && ["Node labels", of.selector],
      of.lease && ["Lease", span(of.lease)],
      of.max_duration && ["At most", span(of.max_duration)],
      queue_time && ["Queued", moment(queue_time)],
      grant_time && ["Granted", moment(grant_time)],
      ["Allocation", h("code", id)],
    ]),
  );
}

const some = (names) => (names.length > NODES_NAMED ? count(names.length, "node") : names.join(", "));

function why({ allocation: { waiting, shards }, explanation: given }) {
  if (!waiting && !shards) return null;
  const lead = waiting && [
    h(
      "div.note",
      h("strong", `${words(waiting.reason)}. It is number ${number(waiting.position)} in its pool's queue.`),
      h("p", waiting.message),
    ),
    waiting.kept_nodes && h("p", `It has a backfill reservation on ${some(waiting.kept_nodes)}.`),
    waiting.expected_start_time && h("p", `It is expected to start by ${moment(waiting.expected_start_time)}.`),
  ];
  const choice =
    !waiting &&
    h("p.muted", "As things stood at the grant. Of the nodes that would do, its pool's packing policy chose.");
  return h(
    "section.card.padded.stack",
    h("h2", waiting ? "Why it waits" : "Why it went there"),
    lead,
    explanation(given),
    choice,
  );
}

function placement({ shards = [] }, total) {
  const device = (grant) =>
    h(
      "p",
      h("code", grant.uuid),
      h(
        "span.muted",
        ` ${[grant.model, share(grant), grant.memory_mib && mib(grant.memory_mib)].filter(Boolean).join(" · ")}`,
      ),
    );
  const row = (shard) => ({
    key: shard.node,
    cells: [
      h("a", { href: itemLink("nodes", shard.node) }, shard.node),
      shard.devices?.map(device) ?? "None",
      watts(shard.power_watts),
      [words(shard.state), shard.reset_error && h("p.muted", shard.reset_error)],
    ],
  });
  return [
    shards.length > 0 && table("Placement", ["Node", "GPUs", "Power", "Shard"], shards.map(row)),
    total > shards.length && h("p.muted", `And ${count(total - shards.length, "more node")}.`),
  ];
}
