// Lowering a domain's budget for a time, and ending that.

import { act } from "../api.js";
import { h } from "../dom.js";
import { count, exactWatts, isLater, period, watts } from "../format.js";
import { amountField, field, wrongField } from "../parts/fields.js";
import { timeField, timeOf } from "../parts/times.js";
import { domainNamed, workOn } from "./affected.js";
import { ask } from "./dialog.js";
import { startOf } from "./holds.js";

export function curtail({ name, budget }) {
  async function affects({ cap_watts: cap, cut_percent: cut }) {
    const [now, { key, view }] = await Promise.all([domainNamed(name), workOn({ domain: name }, "may be slowed")]);
    const { cap_watts: own, margin_percent: margin = 0 } = now.budget ?? budget;
    const lowered = cap?.value ?? (cut?.value && (own * (100 - cut.value)) / 100);
    const short = lowered > 0 ? now.used_watts - Math.floor((lowered * (100 - margin)) / 100) : 0;
    const warning = `That is ${watts(short)} less than is booked now, so preemptible jobs may be evicted.`;
    return { key: [key, own, short > 0], view: [view, short > 0 && h("p.problem", warning)] };
  }

  function submit(values) {
    const { cap_watts: cap, cut_percent: cut } = values;
    if (!cap && !cut) throw wrongField("cap_watts", "is empty; give it, or a cut");
    if (cap && cut) throw wrongField("cut_percent", "must be empty when a cap is given");
    return act("curtail-domain", {
      domain: name,
      cap_watts: cap.value,
      cut_percent: cut.value,
      start_time: startOf(values),
      end_time: timeOf(values, "end_time"),
      reason: values.reason,
    });
  }

  ask({
    title: `Curtail ${name}`,
    about: "Cards' power limits fall first, lowest priority first. Preemptible jobs go only if that is not enough.",
    fields: [
      h(
        "div.pair",
        amountField("Lower cap", "power", { name: "cap_watts" }, `Its own is ${exactWatts(budget.cap_watts)}.`),
        amountField("Or a cut", "percent", { name: "cut_percent" }, "Such as 20%."),
      ),
      h(
        "div.pair.times",
        timeField("From", { name: "start_time" }, "Empty: at once."),
        timeField("Until", { name: "end_time", required: true }),
      ),
      field("Reason", { name: "reason" }, "The jobs that it evicts are told this."),
    ],
    verb: "Curtail",
    tone: "danger",
    affects,
    submit,
    done: (_, { curtailment: made }) => `${made.domain} is curtailed to ${exactWatts(made.cap_watts)}${period(made)}.`,
  });
}

export function endCurtailment(curtailment) {
  const { id, domain, cap_watts: cap, start_time: start } = curtailment;
  const verb = isLater(start) ? "Call off" : "End";

  async function affects() {
    const { curtailments: open = [], nodes = 0 } = await domainNamed(domain);
    const others = open.filter((each) => each.id !== id);
    const what = [h("strong", `To ${exactWatts(cap)}${period(curtailment)}`), `, on ${count(nodes, "node")}.`];
    return {
      key: open.map((each) => each.id),
      view: [
        h("p", others.length < open.length ? what : "It has already ended."),
        others.length > 0 && h("p.muted", `What stays: ${count(others.length, "other curtailment")}.`),
      ],
    };
  }

  ask({
    title: `${verb} the curtailment of ${domain}`,
    about: "Its own budget applies again once no curtailment is left.",
    verb,
    affects,
    submit: () => act("end-curtailment", { id }),
    done: (_, { curtailment: ended }) =>
      `The curtailment of ${domain} ${isLater(ended.start_time) ? "is called off" : "has ended"}.`,
  });
}
