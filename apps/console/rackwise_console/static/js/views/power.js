// Power: the alarms, each domain's headroom with the least first, and what is planned.

import { h } from "../dom.js";
import { UNKNOWN, count, watts } from "../format.js";
import { alarms } from "../parts/alarms.js";
import { bar, emptyState, heading, missingNote, table } from "../parts/blocks.js";
import { budgetText, headroom, planningControls } from "../parts/domain.js";
import { field, filterForm } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { plans } from "../parts/plans.js";
import { simulationBadge, statusBadge } from "../parts/status.js";
import { itemLink, linkTo } from "../route.js";
import { may, seesFleet } from "../session.js";

export const power = {
  title: () => "Power",
  source: "power",
  render({ route, data, instead }) {
    const about = seesFleet()
      ? "Headroom is what new jobs may still book. The domains with the least come first, and each opens its chart."
      : "Limits and planned maintenance. Only operators see power in use.";
    return [
      heading({ title: "Power", about, badges: simulationBadge(data?.stats) }),
      data && [alarms(data.alarms), missingNote(data.missing)],
      search(route.query, data),
      instead ?? [list(route, data), plans(data.plans)],
    ];
  },
};

function search({ search: text }, data) {
  return h(
    "div.toolbar",
    filterForm(
      (values) => linkTo("power", values),
      field("Domain", { name: "search", value: text ?? "", placeholder: "Part of its name" }),
      h("div.actions", h("button", "Search"), text && h("a", { href: linkTo("power") }, "Clear")),
    ),
    data && h("p.muted", count(data.count, "domain")),
  );
}

function list(route, { domains, next, cut }) {
  if (!domains.length) {
    return Object.keys(route.query).length
      ? emptyState("No domain matches", "Try a shorter part of its name.")
      : emptyState("No node has a location yet", "Give nodes a site, row or rack, and each can then have a budget.");
  }
  const columns = [
    [
      "Domain",
      ({ name, nodes }) => [h("a", { href: itemLink("power", name) }, name), h("p.muted", count(nodes ?? 0, "node"))],
    ],
    ["Status", statusBadge],
    seesFleet() ? ["Headroom", headroom] : ["Limit", ({ limit_watts: limit }) => watts(limit)],
    seesFleet() && ["Booked", booked],
    seesFleet() && [
      "Budget",
      ({ budget }) =>
        budget
          ? [budgetText(budget), budget.share_power && h("p.muted", "Shared among its cards")]
          : h("span.muted", "None"),
    ],
    may("HoldDomain") && ["", (domain) => h("div.actions.end", planningControls(domain, "quiet"))],
  ].filter(Boolean);
  const row = (domain) => ({ key: domain.name, cells: columns.map(([, cell]) => cell(domain)) });
  return [
    cut && h("p.note.warn", "The fleet has more domains than the console reads, so some are left out."),
    table(
      "Headroom",
      columns.map(([title]) => title),
      domains.map(row),
    ),
    pager(route, next),
  ];
}

function booked({ name, used_watts: used, limit_watts: limit }) {
  if (used === undefined) return UNKNOWN;
  if (limit === undefined) return watts(used);
  return h(
    "div.power",
    h("p", watts(used), h("span.muted", ` of ${watts(limit)}`)),
    bar(`Power of ${name}`, used, limit),
  );
}
