// Setting a domain's budget.

import { act } from "../api.js";
import { h } from "../dom.js";
import { count, exactWatts, watts } from "../format.js";
import { amountField, changedIn, choice, tick, wrongField } from "../parts/fields.js";
import { domainNamed } from "./affected.js";
import { edit } from "./dialog.js";

export const WHEN_OVER = {
  stop: "Grant nothing more",
  cap: "Also lower cards' power limits",
  evict: "Also evict preemptible jobs",
};
const OUTCOMES = {
  stop: "It will take no new jobs.",
  cap: "Its cards' power limits will be lowered.",
  evict: "Its cards' power limits will be lowered, and preemptible jobs may be evicted.",
};
const DEFAULT_FLOOR_PERCENT = 50;

export function setBudget(domain) {
  const { name } = domain;

  async function affects(values) {
    const now = await domainNamed(name);
    const wanted = { ...now.budget, ...patchOf(values, changedIn(dialog)) };
    return effect(now, wanted);
  }

  function submit(values, changed, { budget, nodes, curtailments }) {
    const patch = patchOf(values, changed);
    const as_read = [forApi({ ...budget, domain: name })];
    if (changed.has("cap_watts") && !values.cap_watts.shown) {
      if (curtailments) throw wrongField("cap_watts", "cannot be removed until its curtailments have ended");
      return act("set-budget", { removed_domains: [name], as_read });
    }
    const path = Object.keys(patch).filter((key) => !patch[key]);
    const resets = path.length ? [{ name, path }] : [];
    return act("set-budget", { budgets: [forApi({ ...patch, domain: name })], resets, as_read, force: !nodes });
  }

  function done(_, { differences: [difference] = [] }) {
    if (!difference) return `The budget of ${name} was already so.`;
    const { after } = difference;
    if (!after) return `${name} has no budget now.`;
    return `The budget of ${name} is ${exactWatts(after.cap_watts)}, with a margin of ${after.margin_percent ?? 0}%.`;
  }

  const reread = () => domainNamed(name);
  const dialog = edit({ title: `Budget of ${name}`, seen: domain, reread, fields, affects, submit, done });
}

function fields({ budget = {} }) {
  const percent = (label, name, value, hint) =>
    amountField(label, "percent", { name, required: true, value: `${value}%` }, hint);
  const cap = {
    name: "cap_watts",
    required: true,
    words: ["none"],
    value: budget.cap_watts && exactWatts(budget.cap_watts),
  };
  return [
    h(
      "div.pair",
      amountField("Cap", "power", cap, "Such as 18.5 kW. The word none removes the budget."),
      percent("Margin", "margin_percent", budget.margin_percent ?? 0, "This part is never booked."),
    ),
    choice("While it is over", { name: "when_over", value: budget.when_over }, WHEN_OVER),
    tick("Share its power among its cards", { name: "share_power", checked: budget.share_power }),
    h(
      "div",
      { "data-if": "share_power" },
      percent(
        "Floor",
        "floor_percent",
        budget.floor_percent ?? DEFAULT_FLOOR_PERCENT,
        "The part of its own limit that a busy card can always get back.",
      ),
    ),
  ];
}

function patchOf(values, changed) {
  const patch = {
    cap_watts: values.cap_watts?.value,
    margin_percent: values.margin_percent?.value,
    when_over: values.when_over,
    share_power: Boolean(values.share_power),
    floor_percent: values.floor_percent?.value,
  };
  // The API takes 0 for a field that is left out, and the preview would call a cap of 0 no limit.
  if (patch.cap_watts === 0) throw wrongField("cap_watts", "must be above 0; to keep work out, hold the domain");
  if (patch.floor_percent === 0) throw wrongField("floor_percent", "must be at least 1%");
  // The floor has no value while its field is hidden.
  const counts = ([key, value]) => changed.has(key) && (value !== undefined || key === "cap_watts");
  return Object.fromEntries(Object.entries(patch).filter(counts));
}

const forApi = (budget) => ({
  ...budget,
  when_over: budget.when_over && `OVER_BUDGET_ACTION_${budget.when_over.toUpperCase()}`,
});

function effect({ nodes = 0, used_watts: used }, { cap_watts: cap, margin_percent: margin = 0, when_over = "stop" }) {
  const limit = cap && Math.floor((cap * Math.max(100 - margin, 0)) / 100);
  const isOver = Boolean(cap) && used > limit;
  return {
    key: isOver && when_over,
    view: [
      h(
        "p",
        h("strong", cap ? `A limit of ${watts(limit)}` : "No limit"),
        ` for ${count(nodes, "node")}`,
        used === undefined ? "." : `, with ${watts(used)} booked now.`,
      ),
      isOver && h("p.problem", `That is ${watts(used - limit)} too little. ${OUTCOMES[when_over]}`),
    ],
  };
}
