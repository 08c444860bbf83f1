// The tenants, with what each holds against its quota.

import { createTenant } from "../dialogs/tenants.js";
import { h } from "../dom.js";
import { gpus, number } from "../format.js";
import { emptyState, table } from "../parts/blocks.js";
import { button } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { jobLinks, quotaGauges, tenantBadges, tenantHeading } from "../parts/tenant_frame.js";
import { itemLink } from "../route.js";
import { may } from "../session.js";

const COLUMNS = ["Tenant", "GPUs", "GPU memory", "Power", "Jobs", "Busiest users, in GPUs"];

export const tenants = {
  title: () => "Tenants",
  source: "tenants",
  render: ({ route, data, instead }) => [
    tenantHeading(
      route,
      "Tenants",
      "What each holds now, against its quota.",
      may("ApplyTenants") && button("Add a tenant", createTenant, { tone: "primary" }),
    ),
    instead ??
      (data.tenants.length
        ? [table("Tenants", COLUMNS, data.tenants.map(row)), pager(route, data.next)]
        : emptyState("No tenants yet", "A tenant appears once it has a job or a quota.")),
  ],
};

function row(tenant) {
  const { name, weight, users } = tenant;
  const ofUser = ({ name: user, gpu_milli, quota }) =>
    h(
      "p",
      user || "No user",
      h("span.muted", ` ${gpus(gpu_milli)}${"gpu_milli" in quota ? ` of ${gpus(quota.gpu_milli)}` : ""}`),
    );
  return {
    key: name,
    cells: [
      [
        h("a", { href: itemLink("tenants", name) }, name),
        h("p.muted", `Weight ${number(weight)} `, tenantBadges(tenant)),
      ],
      ...quotaGauges(tenant),
      jobLinks(tenant),
      users.filter((user) => user.jobs).map(ofUser),
    ],
  };
}
