// GPUs that are set aside for a tenant, from a start to an end.

import { act } from "../api.js";
import { ask } from "../dialogs/dialog.js";
import { h } from "../dom.js";
import { count, moment, words } from "../format.js";
import { badge, emptyState, simulatedBadge, table } from "../parts/blocks.js";
import { amountField, button, field, tick } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { tenantFilter, tenantHeading } from "../parts/tenant_frame.js";
import { timeField, timeOf } from "../parts/times.js";
import { may } from "../session.js";

const COLUMNS = ["Reservation", "State", "Tenant", "GPUs", "Pool", "From", "Until", ""];
const TONES = { scheduled: "busy", active: "good" };
const cardsOf = ({ gpus, model }) => `${gpus} × ${model}`;

export const reservations = {
  title: () => "Reservations",
  source: "reservations",
  under: "tenants",
  render: ({ route, data, instead }) => [
    tenantHeading(
      route,
      "Reservations",
      "Until a reservation begins, its GPUs are lent to jobs that end in time or are preemptible.",
      may("CreateReservation") && button("Reserve GPUs", () => reserve(route.query.tenant), { tone: "primary" }),
    ),
    tenantFilter(route, tick("Past ones too", { name: "past", checked: Boolean(route.query.past) })),
    instead ??
      (data.reservations.length
        ? [table("Reservations", COLUMNS, data.reservations.map(row)), pager(route, data.next)]
        : emptyState("No reservations", "No GPU is set aside.")),
  ],
};

function row(each) {
  const { id, tenant, state, lost_device_uuids: lost } = each;
  return {
    key: `${tenant}/${id}`,
    cells: [
      id,
      h(
        "div.badges",
        badge(words(state), TONES[state]),
        lost && badge(`${count(lost.length, "GPU")} lost`, "bad"),
        each.simulated && simulatedBadge(),
      ),
      tenant,
      cardsOf(each),
      each.pool,
      moment(each.start_time),
      moment(each.cancel_time ?? each.end_time),
      may("CancelReservation") &&
        state in TONES &&
        button("Cancel", () => cancel(each), { label: `Cancel: ${id}`, tone: "quiet" }),
    ],
  };
}

function reserve(tenant) {
  function submit(values) {
    const times = { start_time: timeOf(values, "start_time"), end_time: timeOf(values, "end_time") };
    return act("reserve", { reservation: { ...values, ...times, gpus: values.gpus.value } });
  }

  ask({
    title: "Reserve GPUs",
    about:
      "A reservation is billed whether or not its GPUs are used. At its start, others' preemptible jobs on them are evicted.",
    fields: h(
      "div.pair",
      field("Name", { name: "id", required: true }),
      field("Tenant", { name: "tenant", required: true, value: tenant }),
      amountField("GPUs", "count", { name: "gpus", required: true }),
      field("Model", { name: "model", required: true, placeholder: "H100" }),
      timeField("From", { name: "start_time" }, "Empty means now."),
      timeField("Until", { name: "end_time", required: true }),
      field("Pool", { name: "pool", placeholder: "default" }),
    ),
    verb: "Reserve",
    submit,
    done: (_, { reservation: made }) =>
      `${made.tenant} has ${cardsOf(made)} from ${moment(made.start_time)} until ${moment(made.end_time)}.`,
  });
}

function cancel(each) {
  const { id, tenant } = each;
  ask({
    title: `Cancel reservation ${id}`,
    about: `${tenant} loses its ${cardsOf(each)}. The jobs on them go on.`,
    verb: "Cancel the reservation",
    tone: "danger",
    submit: () => act("cancel-reservation", { id, tenant }),
    done: (_, { reservation: { state } }) =>
      `Reservation ${id} ${state === "cancelled" ? "is cancelled" : "had already ended"}.`,
  });
}
