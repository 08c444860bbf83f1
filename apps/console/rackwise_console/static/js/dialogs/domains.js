// Holding, draining and budgeting a domain.

import { act, Failure } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { amountField, choice, field, graceField, graceOf, reasonField } from "../parts/fields.js";
import { ask } from "./dialog.js";

const WHEN_OVER = {
  stop: "Grant nothing more",
  cap: "Also lower cards' power limits",
  evict: "Also evict preemptible jobs",
};

export function holdDomain(domain, drain) {
  const timeField = (label, name, hint) =>
    field(label, { name, type: "datetime-local", max: "9999-12-31T23:59" }, hint);
  ask({
    title: `${drain ? "Drain" : "Hold"} ${domain}`,
    about: drain
      ? "Every job there is evicted, and no new one is let in."
      : "No new job is let in. Those that are there run on.",
    fields: [
      reasonField(),
      drain && graceField(),
      h(
        "div.pair",
        timeField("From", "start", "Empty: at once."),
        timeField("Until", "end", "Empty: until it is lifted."),
      ),
    ],
    verb: drain ? "Drain" : "Hold",
    tone: drain ? "danger" : "primary",
    submit: (values) =>
      act("hold-domain", {
        domain,
        drain,
        reason: values.reason,
        grace: graceOf(values),
        start_time: instant(values.start),
        end_time: instant(values.end),
      }),
    done: `The ${drain ? "drain of" : "hold on"} ${domain} is set.`,
  });
}

export function liftHolds({ name, holds }) {
  const text = ({ drain, reason, start_time: start }) =>
    [drain ? "Drain" : "Hold", start * 1000 > Date.now() && `from ${moment(start)}`, reason && `(${reason})`]
      .filter(Boolean)
      .join(" ");
  const choices = Object.fromEntries(holds.map((hold) => [hold.id, text(hold)]));
  const others = holds.length - 1;
  ask({
    title: `Lift ${others ? "a" : "the"} hold on ${name}`,
    about: "It takes new jobs again once no hold is left. Evictions that have begun go on.",
    fields: [others > 0 && choice("Which", { name: "id" }, choices)],
    verb: "Lift",
    submit: ({ id = holds[0].id }) => act("unhold-domain", { domain: name, hold_id: id }),
    done: `The hold on ${name} is lifted.`,
  });
}

export function setBudget({ name, budget = {} }) {
  const isRemoved = ({ cap }) => !cap.shown;
  function change({ cap, margin, when_over }) {
    // The API takes 0 for a field that is left out.
    if (!cap.value) throw new Failure("Cap must be above 0; to keep work out, hold the domain", 400);
    const action = `OVER_BUDGET_ACTION_${when_over.toUpperCase()}`;
    return {
      budgets: [{ domain: name, cap_watts: cap.value, margin_percent: margin.value, when_over: action }],
      resets: margin.value ? [] : [{ name, path: ["margin_percent"] }],
    };
  }

  ask({
    title: `Budget of ${name}`,
    fields: [
      h(
        "div.pair",
        amountField(
          "Cap",
          "power",
          { name: "cap", required: true, words: ["none"], value: budget.cap_watts && `${budget.cap_watts} W` },
          "Such as 18.5 kW. The word none removes the budget.",
        ),
        amountField(
          "Margin",
          "percent",
          { name: "margin", required: true, value: `${budget.margin_percent ?? 0}%` },
          "This part is never booked.",
        ),
      ),
      choice("While it is over", { name: "when_over", value: budget.when_over }, WHEN_OVER),
    ],
    verb: "Save",
    submit: (values) => act("set-budget", isRemoved(values) ? { removed_domains: [name] } : change(values)),
    done: (values) =>
      isRemoved(values)
        ? `${name} has no budget now.`
        : `The budget of ${name} is ${values.cap.shown}, with a margin of ${values.margin.shown}.`,
  });
}

function instant(text) {
  if (!text) return undefined;
  const time = new Date(text);
  const onTheClock = (date) => date.getTime() - date.getTimezoneOffset() * 60_000;
  const typed = new Date(`${text}Z`).getTime();
  if (onTheClock(time) !== typed) throw new Failure(`${text.replace("T", " ")} is skipped by a change of the clocks`, 400);
  if ([30, 60].some((minutes) => onTheClock(new Date(time.getTime() + minutes * 60_000)) === typed)) {
    throw new Failure(`${text.replace("T", " ")} comes twice, since the clocks go back then; choose another time`, 400);
  }
  return time.toISOString();
}
