// "Would this fit?": tries a job against the fleet as it is now, and books nothing.

import { act } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { count, watts, words } from "../format.js";
import { explanation } from "../parts/explanation.js";
import { amountField, choice, field, form, tick } from "../parts/fields.js";
import { itemLink } from "../route.js";
import { seesFleet } from "../session.js";

const SHARES = {
  whole: "Whole cards",
  mig: "MIG instances",
  mps: "MPS shares",
  slice: "Time slices",
  virtual: "Virtual GPUs",
};
const NODES_NAMED = 8;

export function fitForm() {
  // The style sheet shows each of these only with its kind of share.
  const only = (kind, ...fields) => h("div.pair", { "data-share": kind }, fields);
  return h(
    "aside.card.padded.fit",
    { "aria-label": "Would this fit?" },
    h("h2", "Would this fit?"),
    h("p.muted", "Asks the scheduler, and books nothing."),
    form(
      { submit, novalidate: true },
      h(
        "div.pair",
        amountField("GPUs per node", "count", { name: "gpus", value: 1 }),
        amountField("Nodes", "count", { name: "nodes", value: 1 }),
      ),
      h("div.pair", field("Models", { name: "models", placeholder: "Any" }), choice("As", { name: "share" }, SHARES)),
      only("mig", field("Profile or tier", { name: "profile", value: "small" })),
      only(
        "mps",
        amountField("Compute", "share", { name: "compute", placeholder: "25%" }),
        amountField("Memory", "size", { name: "memory", placeholder: "10 GiB" }),
      ),
      only("slice", amountField("Slice", "milliseconds", { name: "slice", value: "20 ms" })),
      h(
        "details",
        h("summary", "More"),
        h(
          "div.pair",
          field("Pool", { name: "pool", placeholder: "default" }),
          seesFleet() && field("Tenant", { name: "tenant", placeholder: "default" }),
          amountField("Card size from", "size", { name: "min_memory", placeholder: "40 GiB" }),
          amountField("Whole job's draw", "power", { name: "power", placeholder: "4 kW" }),
          amountField("Cores per node", "cores", { name: "cores" }),
          amountField("Host memory", "size", { name: "host_memory", placeholder: "64 GiB" }),
          field("Node labels", { name: "selector", placeholder: "rack=r01" }),
          field("Keep within one", { name: "keep_within", placeholder: "rack" }),
          field("Prefer within", { name: "prefer_within", placeholder: "nvlink-domain, switch" }),
          amountField("Segment size", "count", { name: "segment_nodes" }),
          field("Segment within one", { name: "segment_within", placeholder: "nvlink-domain" }),
          tick("Batch class", { name: "batch" }),
          tick("External", { name: "external" }),
        ),
      ),
      h("button.primary", "Check"),
    ),
    slot("answer", { class: "stack", role: "status" }),
  );
}

async function submit(values, element) {
  const answer = slotIn(element.parentElement, "answer");
  draw(answer);
  const found = await act("explain", { job: jobOf(values) });
  draw(answer, found.reason ? refusal(found) : fit(found.allocation), explanation(found.explanation));
}

function jobOf(values) {
  const sharing = {
    mig: { mode: "SHARING_MODE_MIG", mig_profile: values.profile },
    mps: {
      mode: "SHARING_MODE_MPS",
      compute_milli: values.compute.value,
      memory_mib: values.memory.value,
    },
    slice: { mode: "SHARING_MODE_TIME_SLICE", time_slice_ms: values.slice.value },
    virtual: { virtual_gpu: true },
  };
  return {
    id: "would-this-fit",
    tenant: values.tenant,
    pool: values.pool,
    gpus: values.gpus.value,
    nodes: values.nodes.value,
    models: listOf(values.models),
    sharing: sharing[values.share],
    min_memory_mib: values.min_memory.value,
    power_watts: values.power.value,
    cpu_milli: values.cores.value,
    host_memory_mib: values.host_memory.value,
    selector: values.selector,
    keep_within: values.keep_within,
    prefer_within: listOf(values.prefer_within),
    segment_nodes: values.segment_nodes.value,
    segment_within: values.segment_within,
    workload_class: values.batch && "WORKLOAD_CLASS_BATCH",
    external: Boolean(values.external),
  };
}

function listOf(text) {
  return text
    .split(",")
    .map((each) => each.trim())
    .filter(Boolean);
}

function refusal({ reason, message, explanation: why }) {
  // The message only repeats the explanation, where there is one.
  return h("div.note.bad", h("strong", `It does not fit: ${words(reason)}`), !why?.rejections && h("p", message));
}

function fit({ shards }) {
  const link = ({ node }, index) => [index > 0 && ", ", h("a", { href: itemLink("nodes", node) }, node)];
  const draws = shards.reduce((sum, shard) => sum + (shard.power_watts ?? 0), 0);
  return h(
    "div.note.good",
    h("strong", "It fits"),
    h(
      "p",
      ["On ", shards.slice(0, NODES_NAMED).map(link)],
      shards.length > NODES_NAMED && ` and ${count(shards.length - NODES_NAMED, "other")}`,
      draws ? `, booking ${watts(draws)}.` : ".",
    ),
  );
}
