// A month's use and cost, by tenant or within one, and the files to invoice from.

import { act, Failure, sentence } from "../api.js";
import { h } from "../dom.js";
import { UNKNOWN, moment, money } from "../format.js";
import { announce } from "../notices.js";
import { badge, emptyState, facts, simulatedBadge, table } from "../parts/blocks.js";
import { field, form } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { tenantFilter, tenantHeading } from "../parts/tenant_frame.js";
import { linkTo } from "../route.js";

const MONTH = new Intl.DateTimeFormat("en", { month: "long", year: "numeric", timeZone: "UTC" });
const hours = (amount) => amount.toLocaleString("en", { minimumFractionDigits: 3, maximumFractionDigits: 3 });
const thisMonth = () => new Date().toISOString().slice(0, 7);

export const usage = {
  title: () => "Usage",
  source: "usage",
  under: "tenants",
  // Adding up a month reads every allocation of it.
  isSlow: true,
  render: ({ route, data, instead }) => [
    tenantHeading(route, "Usage", "GPU-hours, energy and cost, by the month in UTC."),
    tenantFilter(
      route,
      field("Month", {
        name: "month",
        type: "month",
        value: route.query.month ?? thisMonth(),
        placeholder: thisMonth(),
      }),
    ),
    instead ?? [
      summary(route, data),
      data.rows.length ? rows(route, data) : emptyState("Nothing was used", "No job held a GPU in this month."),
    ],
  ],
};

function summary(route, data) {
  const { month, sum, currency } = data;
  function step(text, by) {
    const other = new Date(`${month}-01`);
    other.setUTCMonth(other.getUTCMonth() + by);
    return h(
      "a.button",
      { href: linkTo("usage", { tenant: route.query.tenant, month: other.toISOString().slice(0, 7) }) },
      text,
    );
  }

  const lost = ({ backup_time, restore_time }) =>
    h(
      "p.note.warn",
      `A restored backup lacks the work that began from ${moment(backup_time)} to ${moment(restore_time)}.`,
    );
  return h(
    "section.card.padded.stack",
    h(
      "div.heading",
      h(
        "div.title",
        h("h2", MONTH.format(new Date(`${month}-01`)), data.tenant && ` for ${data.tenant}`),
        data.closed ? badge("Closed", "good") : badge("Open", "warn"),
        sum.simulated && simulatedBadge(),
      ),
      h("div.actions", step("Earlier", -1), month < thisMonth() && step("Later", 1)),
    ),
    facts([
      ["Cost", h("strong", cost(sum, currency))],
      ["GPU-hours", hours(sum.gpu_hours)],
      ["Energy", energy(sum)],
      sum.reserved_gpu_hours > 0 && ["On reserved cards", `${hours(sum.reserved_gpu_hours)} GPU-hours`],
      sum.unavailable_gpu_hours > 0 && ["Unavailable, not billed", `${hours(sum.unavailable_gpu_hours)} GPU-hours`],
    ]),
    !data.closed && h("p.muted", sentence(`these figures can still change: ${data.why_open}`)),
    currency &&
      sum.unpriced_gpu_hours > 0 &&
      h("p.note.warn", `${hours(sum.unpriced_gpu_hours)} GPU-hours have no price, and the cost leaves them out.`),
    data.hours_without_lines > 0 &&
      h(
        "p.note.warn",
        `${hours(data.hours_without_lines)} GPU-hours are past the retention. They are in the totals, and have no lines.`,
      ),
    data.gaps?.map(lost),
    h("div.actions", download(data, "totals"), download(data, "lines")),
  );
}

const cost = (of, currency) => (of.cost ? `${money(of.cost)} ${currency ?? ""}` : of.gpu_hours ? "No price" : UNKNOWN);
const energy = ({ watt_hours }) => (watt_hours ? `${hours(watt_hours / 1000)} kWh` : UNKNOWN);

function rows(route, { rows: found, tenant, month, currency, next }) {
  const subject = (row) =>
    tenant
      ? [row.kind === "reservation" ? "A reservation" : row.user || "No user", row.pool, row.model || "No GPU"]
      : [h("a", { href: linkTo("usage", { month, tenant: row.tenant }) }, row.tenant)];
  const line = (row, key) => ({
    key,
    cells: [
      ...subject(row),
      hours(row.gpu_hours),
      energy(row),
      [
        h("span", { title: row.cost }, cost(row, currency)),
        row.cost && row.unpriced_gpu_hours > 0 && [" ", badge("In part unpriced", "warn")],
      ],
    ],
  });
  const columns = [...(tenant ? ["User", "Pool", "Model"] : ["Tenant"]), "GPU-hours", "Energy", "Cost"];
  return [table("Usage", columns, found.map(line)), pager(route, next)];
}

function download({ month, tenant }, what) {
  async function submit() {
    const parts = [await act("usage-csv", { month, tenant, totals: what === "totals" })];
    while (parts.at(-1).more) parts.push(await nextPart(parts.at(-1)));
    const link = document.createElement("a");
    link.href = URL.createObjectURL(
      new Blob(
        parts.map((part) => part.text),
        { type: "text/csv" },
      ),
    );
    link.download = `${["usage", tenant, month, what].filter(Boolean).join("-")}.csv`;
    link.click();
    URL.revokeObjectURL(link.href);
    announce(`${link.download} is downloaded.`);
  }

  return form({ submit, key: what }, h("button", what === "totals" ? "CSV of the totals" : "CSV of every job"));
}

// A long file can meet the limit on requests, and must not be lost for that.
async function nextPart({ more, currency }) {
  for (let tries = 5; ; tries--) {
    try {
      return await act("usage-csv", { more, currency });
    } catch (failure) {
      if (!(failure instanceof Failure && failure.isPassing && tries)) throw failure;
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
}
