// Holding and draining a domain, now or later, and lifting that.

import { act } from "../api.js";
import { h } from "../dom.js";
import { count, isLater, moment, period } from "../format.js";
import { choice, graceField, graceOf, reasonField, wrongField } from "../parts/fields.js";
import { timeField, timeOf } from "../parts/times.js";
import { domainNamed, workOn } from "./affected.js";
import { ask } from "./dialog.js";

const JOBS = { drain: "Evict them by the start (a drain)", hold: "Let them run on (a hold)" };

export function holdDomain(domain, drain) {
  const about = drain ? "Every job there is evicted, and no new one is let in." : "No new job is let in.";
  askToHold(domain, () => drain, {
    title: `${drain ? "Drain" : "Hold"} ${domain}`,
    about,
    fields: [reasonField(), drain && graceField(), times(false)],
    verb: drain ? "Drain" : "Hold",
    tone: drain ? "danger" : "primary",
  });
}

export function planMaintenance(domain) {
  askToHold(domain, ({ way }) => way === "drain", {
    title: `Plan maintenance of ${domain}`,
    about: "No new job is let in from the start. Before a drain, jobs that it would cut short go elsewhere.",
    fields: [
      times(true),
      reasonField(),
      choice("Its jobs", { name: "way" }, JOBS),
      h("div", { "data-way": "drain" }, graceField()),
    ],
    verb: "Plan",
    isPlanned: true,
  });
}

const times = (isPlanned) =>
  h(
    "div.pair.times",
    timeField("From", { name: "start_time", required: isPlanned }, isPlanned ? "" : "Empty: at once."),
    timeField("Until", { name: "end_time" }, "Empty: until it is lifted."),
  );

/** A start that has passed would take effect at once, which whoever typed it did not ask for. */
export function startOf(values) {
  const start = timeOf(values, "start_time");
  if (start && Date.parse(start) < Date.now() - 60_000) throw wrongField("start_time", "has already passed");
  return start;
}

function askToHold(domain, isDrain, { isPlanned, ...dialog }) {
  function affects(values) {
    const evicts = isDrain(values) && !isPlanned && !(new Date(values.start_time) > Date.now());
    const fate = evicts ? "will be evicted" : isDrain(values) ? "must have ended by then" : "will run on";
    return workOn({ domain }, fate, { evicts });
  }

  const submit = (values) =>
    act("hold-domain", {
      domain,
      drain: isDrain(values),
      reason: values.reason,
      grace: isDrain(values) ? graceOf(values) : undefined,
      start_time: startOf(values),
      end_time: timeOf(values, "end_time"),
    });
  const done = (_, { hold }) =>
    `${hold.drain ? "A drain of" : "A hold on"} ${hold.domain} is ${isLater(hold.start_time) ? "planned" : "in force"}${period(hold)}.`;
  ask({ ...dialog, affects, submit, done });
}

export function liftHolds({ name, holds }) {
  const text = ({ drain, reason, start_time: start }) =>
    [drain ? "Drain" : "Hold", isLater(start) && `from ${moment(start)}`, reason && `(${reason})`]
      .filter(Boolean)
      .join(" ");
  const idOf = ({ id = holds[0].id }) => id;
  const verb = holds.every((hold) => isLater(hold.start_time)) ? "Call off" : "Lift";

  async function affects(values) {
    const { holds: now = [], nodes = 0 } = await domainNamed(name);
    const chosen = now.find((hold) => hold.id === idOf(values));
    const staying = now.filter((hold) => hold !== chosen);
    return {
      key: now.map((hold) => hold.id),
      view: [
        h("p", chosen ? [h("strong", text(chosen)), `, on ${count(nodes, "node")}.`] : "It has already ended."),
        staying.length > 0 && h("p.muted", `What stays: ${staying.map(text).join(", ")}.`),
      ],
    };
  }

  function done(_, { holds: [lifted] = [], remaining_holds: staying = [] }) {
    if (!lifted) return `Nothing was lifted, since that hold on ${name} had already ended.`;
    const what = `The ${lifted.drain ? "drain of" : "hold on"} ${name} is ${isLater(lifted.start_time) ? "called off" : "lifted"}.`;
    return staying.length ? `${what} It still has ${count(staying.length, "hold")} in force.` : what;
  }

  ask({
    title: `${verb} ${holds.length > 1 ? "a" : "the"} hold on ${name}`,
    about: "It takes new jobs again once no hold is left. Evictions that have begun go on.",
    fields:
      holds.length > 1 &&
      choice("Which", { name: "id" }, Object.fromEntries(holds.map((hold) => [hold.id, text(hold)]))),
    verb,
    affects,
    submit: (values) => act("unhold-domain", { domain: name, hold_id: idOf(values) }),
    done,
  });
}
