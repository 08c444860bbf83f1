// What the list of jobs, a job's page and their dialogs all say of a job.

import { h } from "../dom.js";
import { count, gpus, mib, moment, number, share, words } from "../format.js";
import { itemLink } from "../route.js";
import { badge } from "./blocks.js";

const TONES = { running: "good", waiting: "busy", failed: "bad", succeeded: "good", cancelled: "warn" };
const PROGRESS = ["succeeded", "failed", "cancelled", "running", "waiting"];
// The end of a refusal, which counts the nodes by the API's names for their reasons.
const TALLY = /\. Of \d+ nodes?: .*$/;

/** The only place that turns the scheduler's status into a word. */
export function statusBadge({ status, stopping }) {
  const isStopping = stopping && ["running", "waiting"].includes(status);
  return isStopping ? badge("Stopping", "warn") : badge(words(status), `${TONES[status] ?? ""} ${status}`);
}

export const capital = (text = "") => text.charAt(0).toUpperCase() + text.slice(1);
export const withoutTally = (message) => message.replace(TALLY, "");
export const isMany = ({ kind }) => kind === "array" || kind === "service";
export const nodeLinks = (names = []) =>
  names.map((name, index) => [index > 0 && ", ", h("a", { href: itemLink("nodes", name) }, name)]);

/** The address of a job's page, with what is chosen on it. */
export function jobLink(id, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value || value === 0)));
  return `${itemLink("jobs", id)}${search && "?"}${search}`;
}

export function asked(job) {
  const requests = job.requests ?? (job.gpus ? [{ count: job.gpus, models: job.models, sharing: job.sharing }] : []);
  const onEach = requests.map(ofRequest).join(" + ") || `${gpus(job.cpu_milli)} cores, no GPU`;
  return job.nodes > 1 ? `${count(job.nodes, "node")}, each ${onEach}` : onEach;
}

function ofRequest({ count: amount, models, sharing = {} }) {
  const cards = models ? `${amount} × ${models.join(" or ")}` : count(amount, "GPU");
  const part = [sharing.virtual_gpu ? "virtual" : share(sharing), sharing.memory_mib && mib(sharing.memory_mib)];
  return [cards, ...part].filter(Boolean).join(", ");
}

/** A card, and the part of it that a grant has. */
export function granted(grant) {
  const part = share(grant);
  return [grant.model, part, part && grant.memory_mib && mib(grant.memory_mib)].filter(Boolean).join(", ");
}

export function progressText({ kind, status, counts = {}, replicas = 0 }) {
  if (kind === "service") {
    return ["running", "waiting"].includes(status) ? `${number(counts.ready)} of ${number(replicas)} ready` : "";
  }
  return PROGRESS.filter((state) => counts[state])
    .map((state) => `${number(counts[state])} ${state}`)
    .join(" · ");
}

/** Of an array or a service. */
export function progress(summary) {
  const { counts: { ready = 0, ...counts } = {}, replicas = 0 } = summary;
  const parts = summary.kind === "service" ? { succeeded: ready, waiting: Math.max(replicas - ready, 0) } : counts;
  const part = (state) => parts[state] > 0 && h("span", { class: state, "--size": parts[state] });
  const text = progressText(summary);
  return text && [h("div.job-progress", { "aria-hidden": "true" }, PROGRESS.map(part)), h("p.muted", text)];
}

/** Why it ended or is stopping, and at whose word. */
export function ending({ message = "", end_reason, cause, ended_by, exit_status }) {
  const reason = end_reason ?? (cause !== "exited" && cause);
  const by = ended_by && !message.endsWith(` by ${ended_by}`) ? ` by ${ended_by}` : "";
  const isSaid = !by && message.toLowerCase().startsWith(words(reason || "").toLowerCase());
  const text = [reason && !isSaid && `${words(reason)}${by}`, message].filter(Boolean).join(": ");
  return capital(text) || (exit_status === undefined ? "" : `It exited with status ${exit_status}`);
}

export function waitingNote({ position, reason, message, expected_start_time: expected }) {
  const place = position ? `No. ${number(position)} in the queue` : "Held out of the queue";
  return [
    h("p", h("strong", place), reason && ` · ${words(reason)}`),
    message && h("p.muted.brief", { title: message }, capital(withoutTally(message))),
    expected && h("p.muted", `Expected by ${moment(expected)}`),
  ];
}
