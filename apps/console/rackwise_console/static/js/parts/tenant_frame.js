// What the pages under Tenants share: their tabs, their filter, and use against a quota.

import { h } from "../dom.js";
import { UNKNOWN, gpus, mib, number, watts } from "../format.js";
import { itemLink, linkTo } from "../route.js";
import { may, seesFleet, session } from "../session.js";
import { badge, bar, heading, tabs } from "./blocks.js";
import { field, filterForm } from "./fields.js";

const PAGES = {
  tenants: "Quotas",
  usage: "Usage",
  prices: "Prices",
  idle: "Idle jobs",
  reservations: "Reservations",
  tokens: "Tokens",
};

export const hasTokens = (call) => !session.insecure && may(call);

/** A tab keeps the tenant that is being looked at. */
export function tenantTabs(section, tenant) {
  const hrefOf = (each) => (each === "tenants" && tenant ? itemLink(each, tenant) : linkTo(each, { tenant }));
  const offered = Object.keys(PAGES).filter((each) => each !== "tokens" || hasTokens("ListCredentials"));
  return tabs("Tenants", Object.fromEntries(offered.map((each) => [PAGES[each], hrefOf(each)])), PAGES[section]);
}

export const tenantHeading = ({ section, query }, title, about, ...actions) => [
  heading({ title, about }, ...actions),
  tenantTabs(section, query.tenant),
];

export function tenantFilter({ section, query }, ...fields) {
  const tenant = seesFleet() && field("Only tenant", { name: "tenant", value: query.tenant });
  const linkOf = (values) => linkTo(section, values);
  return (tenant || fields.length > 0) && h("div.toolbar", filterForm(linkOf, tenant, fields, h("button", "Filter")));
}

export const tenantBadges = ({ suspended, external_only }) => [
  suspended && badge("Suspended", "bad"),
  external_only && badge("External only"),
];

export function gauge(label, format, used = 0, limit = undefined, suffix = "") {
  const against = limit === undefined ? " · no quota" : ` of ${format(limit)}${suffix}`;
  return h(
    "div.power",
    h("p", h("strong", format(used)), h("span.muted", against)),
    limit !== undefined && bar(label, used, limit),
  );
}

/** A tenant's GPUs, GPU memory and power. */
export function quotaGauges({ name, quota = {}, use, use_by_model }) {
  // Cards that do not say their memory or power count for none.
  const isUnknown = (amount) => use.gpu_milli && !use[amount] && !(amount in quota);
  const of = (what, format, amount) =>
    isUnknown(amount) ? UNKNOWN : gauge(`${what} of ${name}`, format, use[amount], quota[amount]);
  const ofModel = ([model, used]) =>
    gauge(`${model} of ${name}`, gpus, used, quota.gpu_milli_by_model[model], ` ${model}`);
  return [
    h("div.stack", of("GPUs", gpus, "gpu_milli"), Object.entries(use_by_model).map(ofModel)),
    of("GPU memory", mib, "memory_mib"),
    of("Power", watts, "watts"),
  ];
}

export const jobLinks = ({ name: tenant, use }) => [
  h("p", h("a", { href: linkTo("jobs", { tenant, state: "running" }) }, `${number(use.jobs)} running`)),
  use.queued_jobs > 0 &&
    h("p", h("a", { href: linkTo("jobs", { tenant, state: "waiting" }) }, `${number(use.queued_jobs)} queued`)),
];
