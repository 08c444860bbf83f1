// One domain on the floor: its power against its limit, its holds, and its controls.

import { holdDomain, liftHolds, setBudget } from "../dialogs/domains.js";
import { h } from "../dom.js";
import { count, domainTitle, moment, watts, words } from "../format.js";
import { linkTo } from "../route.js";
import { mayOperate } from "../session.js";
import { badge, bar } from "./blocks.js";
import { button } from "./fields.js";
import { shelf } from "./gpu_cells.js";

/** Heads a site, room or row. `depth` is its heading's level. */
export function domainStrip(domain, depth) {
  return h("div.area-head", group(domain), name(domain, depth), power(domain), controls(domain), notes(domain));
}

export function domainCard(domain, depth) {
  const tone = domain.outage || domain.use?.alarm ? "bad" : domain.holds && "warn";
  return h("div.rack", { key: domain.name, class: tone, ...group(domain) }, [
    name(domain, depth),
    power(domain),
    notes(domain),
    shelf(domain.hosts),
    controls(domain),
  ]);
}

const group = (domain) => ({ role: "group", "aria-label": domain.name });

function name(domain, depth) {
  const text = [h("span.level", words(domain.level)), " ", domain.leaf];
  const link = domain.nodes ? h("a", { href: linkTo("nodes", { domain: domain.name }) }, text) : text;
  return h("div.name", h(`h${depth}`, link), h("span.muted", count(domain.nodes ?? 0, "node")));
}

function power({ name: domain, used_watts: used, limit_watts: limit, measured_gpu_watts: measured }) {
  const title = measured !== undefined && `Its GPUs' readings add up to ${watts(measured)}`;
  if (used === undefined)
    return h("div.power", h("p.muted", limit === undefined ? "No limit" : `Limit ${watts(limit)}`));
  if (limit === undefined)
    return h("div.power", { title }, h("p", h("strong", watts(used)), h("span.muted", " · no limit")));
  return h(
    "div.power",
    { title },
    h(
      "p",
      h("strong", watts(used)),
      h("span.muted", ` of ${watts(limit)}`),
      h("span.percent", `${Math.round((100 * used) / (limit || 1))}%`),
    ),
    bar(`Power of ${domain}`, used, limit),
  );
}

function notes({ holds = [], outage, estimated_hosts: estimated, use = {} }) {
  const { waiting = 0, evicting = 0, releasing = 0 } = use.drain ?? {};
  const left = waiting + evicting + releasing;
  const lines = [
    use.alarm && [badge("Over its limit", "bad"), ` since ${moment(use.alarm.create_time)}`],
    outage && [badge("Down", "bad"), ` ${outage.reason ?? ""}`],
    ...holds.map((hold) => holdNote(hold, use.drain ? left : undefined)),
    left > 0 && `${count(left, "job")} still here${waiting ? `, ${waiting} kept for a spread group` : ""}`,
    use.unknown_gpus && `${count(use.unknown_gpus, "GPU")} of unknown draw`,
    estimated && `${count(estimated, "host")} booked at an estimate of their own draw`,
    use.silent_meters && `Silent meters: ${use.silent_meters.join(", ")}`,
  ].filter(Boolean);
  return (
    lines.length > 0 &&
    h(
      "ul.notes",
      lines.map((line) => h("li", line)),
    )
  );
}

function holdNote({ reason = "", drain, start_time: start, end_time: end, actor }, jobsLeft) {
  const isLater = start * 1000 > Date.now();
  const state = drain ? (jobsLeft === 0 ? "Drained" : "Draining") : "On hold";
  const when = [isLater && `from ${moment(start)}`, end && `until ${moment(end)}`].filter(Boolean).join(" ");
  const text = isLater ? `${drain ? "Drain" : "Hold"} planned` : state;
  return [badge(text, "warn", actor && `Set by ${actor}`), ` ${reason}`, when && h("span.muted", ` ${when}`)];
}

function controls(domain) {
  const control = (text, onclick) =>
    button(text, onclick, { label: `${text}: ${domainTitle(domain.name)}`, tone: "quiet" });
  return (
    mayOperate() &&
    h(
      "div.actions",
      domain.holds && control("Lift hold", () => liftHolds(domain)),
      control("Hold", () => holdDomain(domain.name, false)),
      control("Drain", () => holdDomain(domain.name, true)),
      control("Budget", () => setBudget(domain)),
    )
  );
}
