// Submitting a job, an array or a service: a new one, or a copy of an earlier one.

import { act, Failure } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { announce } from "../notices.js";
import { changedIn, linesField } from "../parts/fields.js";
import { cardFields, fieldsWith, placementFields, textsIn } from "../parts/job_fields.js";
import { asked, jobLink, withoutTally } from "../parts/job_text.js";
import { ask } from "./dialog.js";

export function submitJob(texts = { gpus: "1" }) {
  open(
    { title: "Submit a job", about: "It starts when there is room, whether or not this page is open." },
    texts,
    textsIn,
  );
}

export async function submitAgain({ summary: { id, job, end_time } }) {
  let draft;
  try {
    draft = await act("job-draft", { like: id });
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    announce(`${job.id} cannot be submitted again.`, { warnings: [failure.message] });
    return;
  }
  // Its name is taken until it has ended.
  const name = end_time ? job.id : `${job.id}-again`;
  const script = draft.has_script ? " It runs the same copy of its script, unless you name another program." : "";
  const about = `All that you do not change stays as it was, with the settings that this form does not show.${script}`;

  function changes(element) {
    const changed = changedIn(element).add("name");
    return Object.fromEntries(Object.entries(textsIn(element)).filter(([each]) => changed.has(each)));
  }

  open({ title: `Submit ${job.id} again`, about, like: id }, { ...draft.texts, name }, changes);
}

function open({ title, about, like }, texts, textsToSend) {
  // With it, confirming again after a lost answer stores nothing twice.
  const request_id = crypto.randomUUID();
  const dialog = ask({
    title,
    about,
    fields: fields(texts),
    verb: "Submit",
    async submit(_, element) {
      const stored = await act("submit", { like, request_id, texts: textsToSend(element) }).catch(shortened);
      location.hash = jobLink(stored.id);
      return stored;
    },
    done: (_, stored) => notice(stored),
  });
  dialog.classList.add("wide", "job-form");
}

function shortened(failure) {
  if (failure instanceof Failure) failure.said = withoutTally(failure.said);
  throw failure;
}

function notice({ job, state, counts = {}, service, message }) {
  if (message || state === "cancelled") return `${job.id} was stored, but will not run: ${message}.`;
  const jobs = (counts.waiting ?? 0) + (counts.running ?? 0);
  const many = service ? count(service.replicas ?? 0, "replica") : jobs > 1 && count(jobs, "job");
  return `Submitted ${job.id}: ${many ? `${many}, each of ` : ""}${asked(job)}.`;
}

function fields(texts) {
  const { props, text, amount } = fieldsWith(texts);
  const group = (title, names, ...controls) =>
    h("details", { open: names.some((name) => texts[name]) }, h("summary", title), h("div.stack", controls));
  return [
    linesField(
      "Command",
      props("command", { rows: 2 }),
      "It is split as a shell would split it. For pipes or variables, write sh -c '…'.",
    ),
    h(
      "div.pair",
      text("Name", "name", { api: "job.id", placeholder: "Automatic" }),
      text("Image", "image", { placeholder: "None" }),
    ),
    cardFields(texts),
    h(
      "div.pair",
      amount("Time limit", "duration", "timeout", { api: "max_duration", placeholder: "The pool's" }, "Such as 12h."),
      amount("Retries", "count", "retries", { placeholder: "0" }),
    ),
    group(
      "An array, or a service",
      ["array", "replicas"],
      h(
        "div.pair",
        text("Array", "array", {}, "Such as 0-99, or 0-99%10 for ten at once."),
        amount("Replicas", "count", "replicas", { api: "service" }, "A service keeps this many running."),
        amount("Port", "count", "port", {}, "Empty: a free one, given in PORT."),
        text("Ready path", "ready_path", { api: "http_path" }, "Such as /healthz."),
      ),
    ),
    group(
      "Variables, folder and order",
      ["environment", "directory", "output", "after", "after_any"],
      linesField("Variables", props("environment"), "NAME=VALUE, one to a line, quoted as in a shell."),
      h(
        "div.pair",
        text("Folder", "directory", { api: "working_directory" }, "An absolute path on its node."),
        text("Output file", "output", { api: "output_path" }, "%j is its name, and %a its index."),
        text("After the success of", "after", {}, "Names of other jobs."),
        text("After any end of", "after_any"),
        amount("Grace", "duration", "grace", {}, "How long it has to stop."),
      ),
    ),
    placementFields(texts),
  ];
}
