// A node's checks, repairs, versions and heartbeat, and the fleet's limit on repairs.

import { h } from "../dom.js";
import { UNKNOWN, count, moment, number, span, words } from "../format.js";
import { itemLink } from "../route.js";
import { badge, facts } from "./blocks.js";

const CHECK_TONES = { passed: "good", failed: "bad", not_run: "warn" };
const CHECK_REASONS = {
  new: "as a new GPU",
  gpu_error: "after a GPU error",
  cleared: "after it was cleared",
  requested: "on request",
  repaired: "after a repair",
};
const REPAIR_TONES = { done: "good", failed: "bad", called_off: undefined };
const LIMIT_LISTS = {
  out_nodes: "Out of service",
  waiting_nodes: "Waiting for a repair",
  spared_nodes: "Failed a check, and left in service",
  checking_nodes: "Being checked",
  deferred_nodes: "Waiting for a check",
};

export function heartbeat({ heartbeat_time: time, state }) {
  if (!time) return h("span.muted", "None since inventory started");
  // Nothing redraws the page of a node that says nothing, so an age would stand still.
  if (state !== "ready") return moment(time);
  return h(
    "span.unbroken",
    { title: new Date(time * 1000).toLocaleString() },
    `${span(Math.max(Math.round(Date.now() / 1000 - time), 0))} ago`,
  );
}

export const versionsOf = ({ devices }, name) =>
  [...new Set(devices.map((device) => device[name]).filter(Boolean))].join(", ");

export const repairBadge = ({ state }) =>
  badge(`Repair: ${words(state).toLowerCase()}`, state in REPAIR_TONES ? REPAIR_TONES[state] : "warn");

/** For a list: only what needs a look stands out. */
export function upkeepSummary({ devices, repair }) {
  const having = (outcome) => devices.filter((device) => device.check === outcome).length;
  const lines = [
    having("failed") && badge(`${having("failed")} failed`, "bad"),
    having("due") && badge(`${having("due")} due`, "busy"),
    repair && !["done", "called_off"].includes(repair.state) && repairBadge(repair),
  ].filter(Boolean);
  return lines.length
    ? h("div.badges", lines)
    : h("span.muted.unbroken", having("passed") ? `${having("passed")} passed` : UNKNOWN);
}

export function lastCheck({ check, last_check: last, check_turn: turn }) {
  const due = check === "due" && badge(turn === "deferred" ? "Waits for room" : "Due once idle", "busy");
  if (!last) return due || h("span.muted", "Never");
  const step = ({ name, outcome, message }) =>
    h("p.muted", `${name}: ${words(outcome).toLowerCase()}${message ? ` (${message})` : ""}`);
  return [
    h("div.badges", badge(words(last.outcome), CHECK_TONES[last.outcome]), due),
    h("p.muted", `${moment(last.start_time)}, ${CHECK_REASONS[last.reason] ?? ""}`),
    last.outcome !== "passed" && last.steps?.map(step),
    last.spared && h("p.muted", "It was left in service, since too much of the fleet was out."),
  ];
}

export function repairCard({ repair }, limit) {
  if (!repair) return null;
  const names = (uuids) => uuids && uuids.join(", ");
  return h(
    "section.card.padded.stack",
    { "aria-label": "Repair" },
    h("div.title", h("h2", "Last repair"), repairBadge(repair)),
    facts([
      ["Began", moment(repair.start_time)],
      ["Method", words(repair.method)],
      ["Cause", repair.cause],
      repair.device_uuids && ["Still out", names(repair.device_uuids)],
      repair.repaired_uuids && ["Brought back", names(repair.repaired_uuids)],
    ]),
    repair.message && h("p", repair.message),
    limit && h("p.muted", limitText(limit)),
  );
}

const limitText = ({ most_nodes: most, out_nodes: out }) =>
  `Checks and repairs may take ${count(most, "node")} out of service at once, and have taken ${number(out?.count)}.`;

export function repairLimit(limit) {
  if (!limit) return null;
  const link = (name) => h("a.chip", { href: itemLink("nodes", name) }, name);
  const entry = ([key, title]) => {
    const { first, count: all } = limit[key] ?? {};
    return (
      first && [title, h("div.badges", first.map(link), all > first.length && `and ${number(all - first.length)} more`)]
    );
  };
  const entries = Object.entries(LIMIT_LISTS).map(entry).filter(Boolean);
  return entries.length
    ? h("section.card.padded.stack", { "aria-label": "Checks and repairs" }, h("p", limitText(limit)), facts(entries))
    : h("p.muted", limitText(limit));
}
