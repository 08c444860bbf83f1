// Ending or scaling a job. Each dialog is given the job's page, and reads it again before it acts.

import { act, Failure, read } from "../api.js";
import { h } from "../dom.js";
import { count, moment, number } from "../format.js";
import { amountField, field, graceField, graceOf } from "../parts/fields.js";
import { asked, isMany, nodeLinks } from "../parts/job_text.js";
import { ask } from "./dialog.js";

const NODES_NAMED = 4;

/** Refuses if the page would no longer offer the control. `describe(page, values)` gives the key and the view. */
function affects({ summary, member }, control, describe) {
  return async (values) => {
    const now = await read("job", { name: summary.id, index: member?.index ?? "" });
    if (!now.may.includes(control)) throw new Failure(`nothing was done, because ${whatBecameOf(now.summary)}`, 409);
    return { ...describe(now, values), now };
  };
}

function whatBecameOf({ job, status, stopping, end_time }) {
  if (end_time) return `${job.id} has already ended`;
  if (stopping) return `${job.id} is already stopping`;
  return status === "running" ? `${job.id} has left the queue and started` : `${job.id} is waiting again`;
}

const whose = ({ job }) => [h("strong", job.id), ` of ${job.tenant}/${job.user}`];

function holding({ summary, allocation = {}, shards }) {
  const nodes = allocation.shards?.slice(0, NODES_NAMED).map((shard) => shard.node) ?? [];
  const where = [nodeLinks(nodes), shards > nodes.length && ` and ${count(shards - nodes.length, "other")}`];
  return { key: allocation.id, view: h("p", whose(summary), ` runs with ${asked(summary.job)} on `, where, ".") };
}

const stopRequest = ({ summary, member }) => ({ name: summary.id, index: member?.index });

export function leaveQueue(page) {
  const { job, kind, id } = page.summary;

  function describe({ summary }) {
    const { waiting, counts } = summary;
    const place = waiting?.position ? ` is number ${number(waiting.position)} in its pool's queue` : " waits";
    const all = kind === "array" && ` Its ${count(counts.waiting ?? 0, "waiting job")} will be cancelled.`;
    return { key: id, view: h("p", whose(summary), `${place}.`, all) };
  }

  ask({
    title: `Take ${job.id} out of the queue`,
    about: "It loses its place, and will not start. If it starts before you confirm, it is left to run.",
    verb: "Leave the queue",
    tone: "danger",
    affects: affects(page, "leave", describe),
    submit: () =>
      kind === "allocation"
        ? act("release", { allocation_id: id, final: true, only_if_pending: true })
        : act("stop", { ...stopRequest(page), only_if_waiting: true }),
    done: (_, { allocation }) =>
      allocation && allocation.end_reason !== "cancelled"
        ? `${job.id} had already ended.`
        : `${job.id} has left the queue.`,
  });
}

export function stopJob(page) {
  const { job } = page.summary;

  function describe(now) {
    const { summary } = now;
    if (!isMany(summary)) return holding(now);
    const { running = 0, waiting = 0 } = summary.counts ?? {};
    const noun = summary.kind === "service" ? "replica" : "job";
    const effect = `: ${count(running, `running ${noun}`)} will be stopped, and ${number(waiting)} waiting cancelled.`;
    // An array's counts move all the time, and stopping it means all of it, however far it has come.
    return { key: [summary.status, summary.replicas], view: h("p", whose(summary), effect) };
  }

  function done(_, { submission: { state, counts = {}, end_time } }) {
    if (page.member) return `${job.id} was told to stop.`;
    if (end_time) return `${job.id} has ended: it ${state === "cancelled" ? "was cancelled" : state}.`;
    return `${job.id} is stopping${counts.running ? `, and ${count(counts.running, "job")} of it may use the grace` : ""}.`;
  }

  const replaced = page.member && page.terms.service ? " Its service starts another replica in its place." : "";
  ask({
    title: `Stop ${job.id}`,
    about: `Its processes are told to stop, and are killed once the grace has passed. It is not tried again.${replaced}`,
    fields: graceField(),
    verb: "Stop",
    tone: "danger",
    affects: affects(page, "stop", describe),
    submit: (values) => act("stop", { ...stopRequest(page), grace: graceOf(values) }),
    done,
  });
}

export function scaleService(page) {
  const { id, job, replicas = 0 } = page.summary;

  function describe({ summary }, values) {
    const now = summary.replicas ?? 0;
    const more = (values.replicas.value ?? now) - now;
    const change =
      more > 0 ? ` ${number(more)} more will start, each with ${asked(job)}.` : ` ${number(-more)} will be stopped.`;
    const has = ` is set to ${count(now, "replica")}, with ${number(summary.counts?.ready)} ready.`;
    return { key: now, view: h("p", whose(summary), has, more !== 0 && change) };
  }

  ask({
    title: `Scale ${job.id}`,
    fields: amountField(
      "Replicas",
      "count",
      { name: "replicas", value: String(replicas), required: true },
      "With 0, the service stays, and runs nothing.",
    ),
    verb: "Scale",
    affects: affects(page, "scale", describe),
    submit: (values) => act("scale", { name: id, replicas: values.replicas.value }),
    done: (_, { submission }) => `${job.id} is now set to ${count(submission.service.replicas ?? 0, "replica")}.`,
  });
}

export function releaseJob(page) {
  const { id, job } = page.summary;
  ask({
    title: `Release ${job.id}`,
    about: "It ends now, with no time to save its work.",
    verb: "Release",
    tone: "danger",
    affects: affects(page, "release", holding),
    submit: () => act("release", { allocation_id: id, final: true }),
    done: (_, { allocation }) =>
      `${job.id} has ended. Its GPUs are free${allocation.state === "releasing" ? " once its nodes have reset them" : ""}.`,
  });
}

export function evictJob(page) {
  const { job } = page.summary;
  const fate = page.member && page.terms.service ? "Its service starts another replica." : "It is not queued again.";
  ask({
    title: `Evict ${job.id}`,
    about: `It is told to stop, and is ended once its grace has passed. ${fate}`,
    fields: [field("Reason", { name: "reason" }, "Its user sees it, with your name."), graceField()],
    verb: "Evict",
    tone: "danger",
    affects: affects(page, "evict", holding),
    submit: (values, _, { now }) =>
      act("evict", { allocation_id: now.allocation.id, reason: values.reason, grace: graceOf(values) }),
    done: (_, { allocation: { state, eviction_deadline } }) =>
      state === "evicting" ? `${job.id} must stop by ${moment(eviction_deadline)}.` : `${job.id} has ended.`,
  });
}
