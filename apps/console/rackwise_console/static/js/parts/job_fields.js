// The fields that say what a job needs. Submitting one, and asking whether it would fit, share them.

import { h } from "../dom.js";
import { seesFleet } from "../session.js";
import { amountField, choice, field, tick } from "./fields.js";

const SHARES = {
  whole: "Cards",
  mps: "MPS shares",
  mig: "MIG instances",
  slice: "Time slices",
  virtual: "Virtual GPUs",
};

/** Makes controls that open with `texts`. */
export function fieldsWith(texts) {
  const props = (name, more) => ({ name, value: texts[name] ?? "", ...more });
  return {
    props,
    text: (label, name, more, hint) => field(label, props(name, more), hint),
    amount: (label, kind, name, more, hint) => amountField(label, kind, props(name, more), hint),
    ticked: (label, name) => tick(label, { name, checked: Boolean(texts[name]) }),
  };
}

export function cardFields(texts) {
  const { props, text, amount } = fieldsWith(texts);
  // The style sheet shows each of these only with its kinds of share.
  const only = (kinds, control) => h("div", { "data-share": kinds }, control);
  return h(
    "div.pair.job-cards",
    text("GPUs per node", "gpus", {}, "0.5 is half of one card."),
    choice("As", props("share", { api: "sharing" }), SHARES),
    only("mig", text("Profile or tier", "profile", { api: "mig_profile", placeholder: "small" })),
    only(
      "mps",
      amount("Compute", "share", "compute", { api: "compute_milli" }, "Such as 25%. Empty: it follows the memory."),
    ),
    only("slice", amount("Slice", "milliseconds", "slice", { api: "time_slice_ms" }, "Such as 20 ms.")),
    only(
      "mps mig slice virtual",
      amount("Memory", "size", "memory", { api: "memory_mib" }, "On each card, such as 10 GiB."),
    ),
    text("Models", "models", { placeholder: "Any" }),
    amount("Nodes", "count", "nodes", { placeholder: "1" }),
    text("Pool", "pool", { placeholder: "default" }),
    seesFleet() && text("Tenant", "tenant", { placeholder: "default" }),
  );
}

export function placementFields(texts) {
  const { text, amount, ticked } = fieldsWith(texts);
  return h(
    "details",
    h("summary", "More about where it runs"),
    h(
      "div.pair",
      amount("Card size from", "size", "min_memory", { api: "min_memory_mib", placeholder: "Any" }),
      amount("Whole job's draw", "power", "power", { api: "power_watts", placeholder: "From its cards" }),
      amount("Cores per node", "cores", "cores", { api: "cpu_milli" }),
      amount("Host memory", "size", "host_memory", { api: "host_memory_mib" }),
      text("Node labels", "selector", {}, "Such as rack=r01."),
      text("Keep within one", "keep_within", {}, "A label, such as rack."),
      text("Prefer within", "prefer_within", {}, "Labels, the tightest first."),
      text("Priority", "priority", { placeholder: "0" }),
      amount("Segment size", "count", "segment_nodes"),
      text("Segment within one", "segment_within", { placeholder: "nvlink-domain" }),
      ticked("Batch class", "batch"),
      ticked("Preemptible", "preemptible"),
      ticked("External", "external"),
    ),
  );
}

/** What was typed, by name. The console's server reads it, with the parsers of the command line. */
export function textsIn(element) {
  const textOf = (input) => (input.type === "checkbox" ? (input.checked ? "on" : "") : input.value);
  return Object.fromEntries([...element.querySelectorAll("[name]")].map((input) => [input.name, textOf(input)]));
}
