// One job: what it asked for, how it stands, and what can be done with it.

import { submitAgain } from "../dialogs/job_submit.js";
import { evictJob, leaveQueue, releaseJob, scaleService, stopJob } from "../dialogs/jobs.js";
import { h } from "../dom.js";
import { count, moment, number, span, words } from "../format.js";
import { badge, facts, heading, simulatedBadge } from "../parts/blocks.js";
import { explanation } from "../parts/explanation.js";
import { button } from "../parts/fields.js";
import { attemptsOf, cardsOf, membersOf } from "../parts/job_tables.js";
import { logOf } from "../parts/job_log.js";
import { asked, capital, ending, isMany, jobLink, progress, statusBadge } from "../parts/job_text.js";

const NODES_NAMED = 8;
// The scheduler adds it to every submission, which then goes only to nodes that run such work.
const ADDED_LABEL = "rackwise.io/submissions=";
const CONTROLS = {
  again: ["Submit again", submitAgain],
  scale: ["Scale", scaleService],
  evict: ["Evict", evictJob],
  leave: ["Leave the queue", leaveQueue],
  release: ["Release", releaseJob],
  stop: ["Stop", stopJob],
};

export const job = {
  title: () => "Job",
  source: "job",
  render({ route, data, instead }) {
    if (!data) return [heading({ title: "Job", back: "Jobs" }), instead];
    const { summary, member } = data;
    const about = member && ["One job of ", h("a", { href: jobLink(summary.id) }, member.of), "."];
    const controls = Object.entries(CONTROLS).filter(([name]) => data.may.includes(name));
    return [
      heading(
        { title: summary.job.id, back: "Jobs", about, badges: badges(data) },
        controls.map(([, [title, open]]) => button(title, () => open(data))),
      ),
      notes(data),
      overview(data),
      summary.status === "waiting" && why(data),
      isMany(summary) ? membersOf(route, data) : [logOf(route, data), attemptsOf(route, data), cardsOf(data)],
      summary.status !== "waiting" && why(data),
    ];
  },
};

function badges({ summary, allocation }) {
  const { external, preemptible } = summary.job;
  return [
    statusBadge(summary),
    isMany(summary) && badge(words(summary.kind)),
    external && badge("External"),
    preemptible && badge("Preemptible"),
    (summary.simulated || allocation?.shards?.some((shard) => shard.simulated)) && simulatedBadge(),
  ];
}

function notes({ summary, allocation = {}, attempts }) {
  const { status, waiting } = summary;
  const { state, alerts = [], eviction_deadline, successor_id } = allocation;
  const ended_by = summary.ended_by ?? allocation.ended_by;
  const end_reason = summary.end_reason ?? (ended_by && allocation.end_reason);
  const said = !(waiting && waiting.message === summary.message) && ending({ ...summary, ended_by, end_reason });
  const tone = { succeeded: "good", failed: "bad", released: "", waiting: "" }[status] ?? "warn";
  const isReset = state === "releasing" && !(attempts && status === "running");
  return [
    said &&
      h(
        "p.note",
        { class: tone },
        `${said}.`,
        state === "evicting" && ` It must stop by ${moment(eviction_deadline)}.`,
        isReset && " Its GPUs are free once its nodes have reset them.",
        successor_id && [" ", h("a", { href: jobLink(successor_id) }, "It was queued again.")],
      ),
    state !== "released" && alerts.map((alert) => h("p.note.bad", capital(alert))),
  ];
}

function overview({ summary, terms = {}, member, allocation = {}, attempts, command, image }) {
  const { job: of, end_time } = summary;
  const { array, after, retries, timeout } = terms;
  const started = attempts ? attempts.findLast((each) => each.start_time)?.start_time : allocation.grant_time;
  const selector = of.selector
    ?.split(",")
    .filter((each) => !each.startsWith(ADDED_LABEL))
    .join(",");
  const startedTitle = attempts?.length > 1 || summary.status === "waiting" ? "Last started" : "Started";
  const limit = timeout || of.max_duration;
  const atOnce = array?.most_at_once ? `, ${number(array.most_at_once)} at once` : "";
  return h(
    "section.card.padded.stack",
    { "aria-label": "Overview" },
    isMany(summary) && h("div", progress(summary)),
    command && h("pre.job-command", command),
    facts([
      [isMany(summary) ? "Each asks for" : "Asks for", asked(of)],
      image && ["Image", image],
      ["Tenant", of.tenant],
      ["User", of.user],
      ["Pool", of.pool],
      ["Class", `${words(of.workload_class ?? "interactive")}, priority ${number(of.priority)}`],
      array && !member && ["Indexes", `${array.first ?? 0} to ${array.last ?? 0}${atOnce}`],
      member?.address && ["Address", h("code", member.address)],
      after && [
        "After",
        after.map((each, index) => [index > 0 && ", ", h("a", { href: jobLink(each.submission_id) }, each.name)]),
      ],
      retries && ["Retries", number(retries)],
      selector && ["Node labels", selector],
      of.lease > 0 && ["Lease", span(of.lease)],
      limit > 0 && ["Time limit", span(limit)],
      ["Submitted", moment(summary.submit_time)],
      started && [attempts ? startedTitle : "Granted", moment(started)],
      end_time && ["Ended", moment(end_time)],
      end_time && started && ["Ran for", span(Math.max(end_time - started, 0))],
      end_time && summary.exit_status !== undefined && ["Exit status", String(summary.exit_status)],
      ["Id", h("code", summary.id)],
    ]),
  );
}

const some = (names) => (names.length > NODES_NAMED ? count(names.length, "node") : names.join(", "));

function why({ summary, allocation = {} }) {
  const waiting = allocation.waiting ?? (summary.status === "waiting" && summary.waiting);
  if (waiting) return whyItWaits(waiting, allocation.explanation);
  return (
    allocation.shards &&
    h(
      "details.card.padded",
      h("summary", "Why it went there"),
      h(
        "div.stack",
        explanation(allocation.explanation),
        h("p.muted", "As things stood at the grant. Of the nodes that would do, its pool's packing policy chose."),
      ),
    )
  );
}

function whyItWaits({ reason, position, message, kept_nodes, expected_start_time, why_no_expected_start }, given) {
  const place = position ? `It is number ${number(position)} in its pool's queue.` : "It is held out of the queue.";
  return h(
    "section.card.padded.stack",
    h("h2", "Why it waits"),
    h("div.note", h("strong", `${words(reason)}. ${place}`), h("p", capital(message))),
    kept_nodes && h("p", `It has a backfill reservation on ${some(kept_nodes)}.`),
    expected_start_time && h("p", `It is expected to start by ${moment(expected_start_time)}.`),
    why_no_expected_start && h("p.muted", `It has no expected start, because ${why_no_expected_start}.`),
    explanation(given),
  );
}
