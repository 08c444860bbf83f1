// One tenant: its quotas, guarantees, terms and users.

import {
  editGuarantee,
  editQuotas,
  editTenantTerms,
  editUser,
  removeTenant,
  resumeTenant,
  suspendTenant,
} from "../dialogs/tenants.js";
import { h } from "../dom.js";
import { gpus, money, number } from "../format.js";
import { facts, heading, table } from "../parts/blocks.js";
import { button } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { gauge, jobLinks, quotaGauges, tenantBadges, tenantTabs } from "../parts/tenant_frame.js";
import { TENANT_TERMS } from "../parts/tenant_terms.js";
import { inWords } from "../parts/terms.js";
import { linkTo } from "../route.js";
import { may } from "../session.js";

export const tenant = {
  title: (route) => route.name,
  source: "tenant",
  render: ({ route, data, instead }) => [
    heading(
      { title: route.name, back: "Tenants", badges: data && tenantBadges(data) },
      data && may("ApplyTenants") && actions(data),
    ),
    tenantTabs("tenants", route.name),
    instead ?? [
      data.suspended && h("p.note.bad", `It is granted nothing new. ${data.tenant.suspension_reason ?? ""}`),
      quotas(data),
      guarantees(data),
      part(
        "Terms",
        ["Edit terms", () => editTenantTerms(data)],
        h("div.card.padded", facts(TENANT_TERMS.map((term) => [term.label, inWords(term, data.tenant)]))),
      ),
      users(data),
      pager(route, data.next),
    ],
  ],
};

const actions = (data) => [
  data.suspended ? button("Resume", () => resumeTenant(data)) : button("Suspend", () => suspendTenant(data)),
  data.name !== "default" && button("Remove", () => removeTenant(data), { tone: "quiet" }),
];

function part(title, [verb, onclick, call = "ApplyTenants"], content) {
  return h(
    "section.stack",
    { "aria-label": title },
    h("div.heading", h("h2", title), may(call) && button(verb, onclick)),
    content,
  );
}

function quotas(data) {
  const [ofGpus, ofMemory, ofPower] = quotaGauges(data);
  const { monthly_spending_limit: limit, user_quota: forEach } = data.tenant;
  const shown = facts([
    ["GPUs", ofGpus],
    ["GPU memory", ofMemory],
    ["Power", ofPower],
    limit && ["Spent this month", gauge("Spending", money, Number(data.spent_this_month ?? 0), Number(limit))],
    forEach?.gpu_milli !== undefined && ["GPUs for each user", gpus(forEach.gpu_milli)],
    ["Jobs", jobLinks(data)],
  ]);
  return part("Quotas", ["Edit quotas", () => editQuotas(data)], h("div.card.padded.gauges", shown));
}

function guarantees(data) {
  const isSet = (pool) => data.tenant.guarantees?.some((each) => each.name === pool);
  const row = ({ pool, model = "", guaranteed_gpu_milli, gpu_milli, borrowed_gpu_milli }) => ({
    key: `${pool} ${model}`,
    cells: [
      pool,
      model || "Any",
      gpus(guaranteed_gpu_milli),
      gpus(gpu_milli),
      gpus(borrowed_gpu_milli),
      may("ApplyTenants") &&
        isSet(pool) &&
        button("Edit", () => editGuarantee(data, pool), { label: `Edit: ${pool} ${model}`.trim(), tone: "quiet" }),
    ],
  });
  const content = data.guarantees
    ? table("Guarantees", ["Pool", "Model", "Guaranteed GPUs", "Held", "Borrowed", ""], data.guarantees.map(row))
    : h("p.muted", "It has none, and borrows nothing.");
  return part("Guarantees", ["Add a guarantee", () => editGuarantee(data)], content);
}

function users({ tenant: of, users: rows }) {
  const row = (each) => ({
    key: each.name,
    cells: [
      each.name ? h("a", { href: linkTo("jobs", { tenant: of.name, user: each.name }) }, each.name) : "No user",
      gauge(`GPUs of ${each.name}`, gpus, each.gpu_milli, each.quota.gpu_milli),
      number(each.jobs),
      number(each.user.weight ?? 1),
      may("SetTenantUser") &&
        each.name &&
        button("Edit", () => editUser(of, each), { label: `Edit: ${each.name}`, tone: "quiet" }),
    ],
  });
  const content = rows.length
    ? table("Users", ["User", "GPUs", "Running jobs", "Weight", ""], rows.map(row))
    : h("p.muted", "No user has jobs, or limits of their own.");
  return part("Users", ["Limit a user", () => editUser(of), "SetTenantUser"], content);
}
