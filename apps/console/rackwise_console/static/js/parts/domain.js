// One domain: its status, its power against its budget, its holds, and its controls.

import { setBudget } from "../dialogs/budgets.js";
import { curtail } from "../dialogs/curtailments.js";
import { holdDomain, liftHolds, planMaintenance } from "../dialogs/holds.js";
import { h } from "../dom.js";
import { UNKNOWN, count, domainTitle, isLater, period, watts, words } from "../format.js";
import { itemLink, linkTo } from "../route.js";
import { may } from "../session.js";
import { bar } from "./blocks.js";
import { button } from "./fields.js";
import { shelf } from "./gpu_cells.js";
import { isReady, statusBadge } from "./status.js";

/** Heads a site, room or row. `depth` is its heading's level. */
export function domainStrip(domain, depth) {
  return h("div.area-head", group(domain), name(domain, depth), power(domain), controls(domain), notes(domain));
}

export function domainCard(domain, depth) {
  return h("div.rack", { key: domain.name, class: !isReady(domain) && domain.status.tone, ...group(domain) }, [
    name(domain, depth),
    power(domain),
    notes(domain),
    shelf(domain.hosts),
    controls(domain),
  ]);
}

export const budgetText = ({ cap_watts: cap, margin_percent: margin }) =>
  `Cap ${watts(cap)}, ${margin ? `margin ${margin}%` : "no margin"}`;

export function headroom({ headroom_watts: spare, limit_watts: limit }) {
  if (spare === undefined) return h("span.muted", limit === undefined ? "No limit" : UNKNOWN);
  return spare < 0 ? h("strong.over", `${watts(-spare)} over`) : h("strong", watts(spare));
}

/** Where its figures rest on a guess. */
export function doubts({ estimated_hosts: estimated, use = {} }) {
  return [
    use.unknown_gpus && `${count(use.unknown_gpus, "GPU")} of unknown draw`,
    use.assumed_gpus && `${count(use.assumed_gpus, "GPU")} booked at an assumed draw`,
    use.shared?.stuck_gpus && `${count(use.shared.stuck_gpus, "GPU")} whose power limit cannot be changed now`,
    estimated && `${count(estimated, "host")} booked at an estimate of their own draw`,
    use.silent_meters && `Silent meters: ${use.silent_meters.join(", ")}`,
  ].filter(Boolean);
}

export function planningControls(domain, tone) {
  const control = (text, onclick) => button(text, onclick, { label: `${text}: ${domain.name}`, tone });
  return [
    may("HoldDomain") && domain.nodes > 0 && control("Plan maintenance", () => planMaintenance(domain.name)),
    may("CurtailDomain") && domain.budget && control("Curtail", () => curtail(domain)),
    may("ApplyBudgets") && control("Budget", () => setBudget(domain)),
  ];
}

const group = (domain) => ({ role: "group", "aria-label": domain.name });

function name(domain, depth) {
  const text = [h("span.level", words(domain.level)), " ", domain.leaf];
  const nodes = count(domain.nodes ?? 0, "node");
  return h(
    "div.name",
    h(`h${depth}`, h("a", { href: itemLink("power", domain.name) }, text)),
    domain.nodes
      ? h("a.muted.count", { href: linkTo("nodes", { domain: domain.name }) }, nodes)
      : h("span.muted", nodes),
  );
}

function power(domain) {
  const { used_watts: used, limit_watts: limit, headroom_watts: spare, budget } = domain;
  if (used === undefined)
    return h("div.power", h("p.muted", limit === undefined ? "No limit" : `Limit ${watts(limit)}`));
  if (limit === undefined) return h("div.power", h("p", h("strong", watts(used)), h("span.muted", " · no limit")));
  return h(
    "div.power",
    h(
      "p.ends",
      h("span", watts(used), h("span.muted", ` of ${watts(limit)}`)),
      h("span", headroom(domain), spare >= 0 && " free"),
    ),
    bar(`Power of ${domain.name}`, used, limit),
    h("p.hint", budgetText(budget)),
  );
}

function notes(domain) {
  const { holds = [], curtailments = [], outage, use = {} } = domain;
  const { waiting = 0, evicting = 0, releasing = 0 } = use.drain ?? {};
  const left = waiting + evicting + releasing;
  const plan = (what, { reason, ...times }) =>
    `${what}${isLater(times.start_time) ? " planned" : ""}${period(times)}${reason ? `: ${reason}` : ""}`;
  const lines = [
    !isReady(domain) && [statusBadge(domain), outage?.reason && ` ${outage.reason}`],
    ...holds.map((hold) => plan(hold.drain ? "Drain" : "Hold", hold)),
    ...curtailments.map((each) => plan(`Curtailment to ${watts(each.cap_watts)}`, each)),
    left > 0 && `${count(left, "job")} still here${waiting ? `, ${waiting} kept for a spread group` : ""}`,
    ...doubts(domain),
  ].filter(Boolean);
  return (
    lines.length > 0 &&
    h(
      "ul.notes",
      lines.map((line) => h("li", line)),
    )
  );
}

function controls(domain) {
  const control = (text, onclick) =>
    button(text, onclick, { label: `${text}: ${domainTitle(domain.name)}`, tone: "quiet" });
  const offered = [
    may("UnholdDomain") && domain.holds && control("Lift hold", () => liftHolds(domain)),
    may("HoldDomain") && domain.nodes > 0 && control("Hold", () => holdDomain(domain.name, false)),
    may("HoldDomain") && domain.nodes > 0 && control("Drain", () => holdDomain(domain.name, true)),
    may("ApplyBudgets") && control("Budget", () => setBudget(domain)),
  ];
  return offered.some(Boolean) && h("div.actions", offered);
}
