// The jobs whose cards do no work.

import { h } from "../dom.js";
import { count, gpus, moment, number, span } from "../format.js";
import { badge, emptyState, table } from "../parts/blocks.js";
import { field } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { tenantFilter, tenantHeading } from "../parts/tenant_frame.js";
import { itemLink } from "../route.js";
import { sentence } from "../api.js";

const COLUMNS = ["Job", "Tenant", "Pool", "GPUs", "Idle for", "GPU-hours wasted", "What follows"];

export const idle = {
  title: () => "Idle jobs",
  source: "idle",
  under: "tenants",
  render: ({ route, data, instead }) => [
    tenantHeading(route, "Idle jobs", "Jobs that hold GPUs and do no work on them. A job's page can end it."),
    tenantFilter(
      route,
      field("Idle for", { name: "for", value: route.query.for, placeholder: "As its pool says, or 30m" }),
    ),
    instead ?? [
      data.jobs.length
        ? table("Idle jobs", COLUMNS, data.jobs.map(row))
        : emptyState(
            data.next ? "No idle job so far" : "No job is idle",
            data.next ? "Go on to look at more jobs." : "No job has gone that long without work.",
          ),
      data.unknown > 0 && h("p.muted", `Left out: ${count(data.unknown, "job")} with a card whose use is unknown.`),
      pager(route, data.next),
    ],
  ],
};

function row(job) {
  const { warning, why_left_alone: why } = job;
  return {
    key: job.allocation_id,
    cells: [
      h("a", { href: itemLink("jobs", job.allocation_id) }, job.job_id),
      [job.tenant, h("p.muted", job.user)],
      job.pool,
      gpus(job.gpu_milli),
      span(job.idle_duration ?? 0),
      number(job.wasted_gpu_hours),
      warning
        ? [
            badge("Warned", "warn"),
            warning.eviction_time && h("p.muted", `May be evicted from ${moment(warning.eviction_time)}`),
          ]
        : h("span.muted", why ? sentence(why) : "It has not been warned."),
    ],
  };
}
