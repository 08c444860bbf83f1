// A job's output, which follows the job while the page shows it.

import { act, Failure } from "../api.js";
import { draw, h, slot } from "../dom.js";
import { endSession } from "../live.js";
import { button, choice } from "./fields.js";
import { jobLink } from "./job_text.js";

const EVERY_MS = 1000;
const MOST_CHARS = 256 * 1024;
const MOST_LINES = 5000;
const NEAR_THE_END_PX = 24;
// Colours, titles and cursor moves, which only a terminal could act on.
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]/g;

const followers = new WeakMap();

export function logOf({ name, query }, { summary, attempts, allocation = {}, shards, may }) {
  const started = attempts?.filter((each) => each.start_time);
  const attempt = started?.find((each) => String(each.number) === query.attempt) ?? started?.at(-1);
  if (attempts ? !attempt : !allocation.shards) return null;
  if (!may.includes("read")) {
    return (
      attempt &&
      h("p.muted", `Only ${summary.job.user} and the admins of tenant ${summary.job.tenant} may read its output.`)
    );
  }
  const nodes = attempt?.nodes ?? allocation.shards.map((shard) => shard.node);
  const total = attempt ? (summary.job.nodes ?? 1) : shards;
  const rank = Math.min(Math.max(Number.parseInt(query.rank, 10) || 0, 0), total - 1);
  const source = { allocation_id: attempt?.allocation_id ?? allocation.id, rank, kept: Boolean(attempt) };
  const key = `${source.allocation_id}/${rank}`;
  const ranks = Array.from({ length: total }, (_, each) => `Rank ${each}${nodes[each] ? `, on ${nodes[each]}` : ""}`);
  const onchange = ({ target }) => (location.hash = jobLink(name, { ...query, rank: target.value }));
  // The element is there once the view has been drawn.
  queueMicrotask(() => {
    const element = document.querySelector('[data-slot="log"]');
    if (!element) return;
    if (!followers.has(element)) followers.set(element, follow(element, source));
    followers.get(element).hasEnded = Boolean(attempt ? attempt.end_time : summary.end_time);
  });
  return h(
    "section.card.padded.stack",
    { "aria-label": "Output" },
    h(
      "div.under",
      h(
        "h2",
        attempt && (started.length > 1 || (attempt.end_time && !summary.end_time))
          ? `Output of attempt ${attempt.number}`
          : "Output",
      ),
      total > 1 && choice("Shard", { name: "rank", value: String(rank), onchange }, { ...ranks }),
    ),
    slot("log", { key, class: "stack" }),
  );
}

function follow(element, source) {
  const log = {
    text: "",
    cursor: "0",
    isCut: false,
    isPaused: false,
    isOver: false,
    hasEnded: false,
    note: "Loading…",
  };
  let decoder = new TextDecoder();

  function show() {
    const before = element.querySelector("pre");
    const wasAtEnd = !before || before.scrollHeight - before.scrollTop - before.clientHeight < NEAR_THE_END_PX;
    const toggle = () => show((log.isPaused = !log.isPaused));
    const cut = log.isCut ? " Only its end is shown here. The command rackwise logs prints all that is kept." : "";
    draw(
      element,
      log.text && h("pre.job-log", { role: "log", "aria-live": "off", tabindex: 0 }, readable(log.text)),
      h(
        "div.under",
        h("p.muted", log.isPaused ? "Paused." : log.note, cut),
        log.text && !log.isOver && button(log.isPaused ? "Resume" : "Pause", toggle),
      ),
    );
    const pre = element.querySelector("pre");
    if (pre && wasAtEnd) pre.scrollTop = pre.scrollHeight;
  }

  function take(piece, hadEnded) {
    if (piece.anew) [log.text, decoder] = ["", new TextDecoder()];
    const bytes = Uint8Array.from(atob(piece.data), (each) => each.charCodeAt(0));
    const whole = log.text + decoder.decode(bytes, { stream: true });
    log.text = whole.slice(-MOST_CHARS).split("\n").slice(-MOST_LINES).join("\n");
    log.isCut ||= piece.skipped || log.text.length < whole.length;
    log.cursor = piece.cursor;
    log.isOver = piece.complete || (hadEnded && (piece.missing || (piece.unreachable && !source.kept)));
    log.note = noteOn(piece);
  }

  function noteOn({ missing, unreachable }) {
    if ((missing || unreachable) && !source.kept)
      return "Rackwise has no output of it. It has that only for commands that it started.";
    if (unreachable) return "Its node cannot be reached, so this is what the control plane has kept.";
    if (log.isOver)
      return log.text ? "This is the end of its output." : missing ? "No output of it is kept." : "It printed nothing.";
    return log.text ? "Following its output." : "It has printed nothing yet.";
  }

  async function next() {
    if (!element.isConnected) return;
    if (!log.isPaused && !document.hidden) {
      const { hasEnded } = log;
      try {
        const execution_id = source.kept ? "main" : "";
        const piece = await act("read-output", { ...source, execution_id, cursors: { [source.rank]: log.cursor } });
        if (!log.isPaused) take(piece, hasEnded);
      } catch (failure) {
        if (!(failure instanceof Failure)) throw failure;
        if (failure.endsSession) return endSession(failure);
        [log.note, log.isOver] = [failure.message, !failure.isPassing];
      }
      if (!log.isPaused) show();
    }
    if (!log.isOver) setTimeout(next, EVERY_MS);
  }

  show();
  setTimeout(next);
  return log;
}

/** A progress bar draws its line again after each carriage return, so only the last is left. */
function readable(text) {
  const lastOf = (line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(ESCAPES, "").split("\n").map(lastOf).join("\n");
}
