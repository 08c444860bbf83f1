// Saying where a node stands.

import { act, Failure, read } from "../api.js";
import { h } from "../dom.js";
import { isLater, moment, watts } from "../format.js";
import { changedIn, field, tick } from "../parts/fields.js";
import { jobsKey, jobsView } from "./affected.js";
import { edit } from "./dialog.js";

const LEVELS = { site: "Site", room: "Room", row: "Row", rack: "Rack", pdu: "PDUs" };
const NEEDS_FORCE = ["LEAVES_RESTRICTION", "TWIN_DOMAIN"];

export function setLocation(node) {
  const { name } = node;

  async function submit(values, changed, seen) {
    const request = requestFor(seen, values, changed);
    const as_read = Object.fromEntries(Object.keys(LEVELS).map((key) => [key, seen.labels?.[key] ?? ""]));
    try {
      return await act("label-node", { ...request, as_read, force: Boolean(values.force) });
    } catch (failure) {
      if (!NEEDS_FORCE.includes(failure.reason)) throw failure;
      throw new Failure(failure.said.replace("use --force", "tick Force"), failure.status, failure.reason);
    }
  }

  function done(_, { node: { labels: now = {} } }) {
    const place = Object.keys(LEVELS)
      .filter((key) => now[key])
      .map((key) => `${key} ${now[key]}`);
    return place.length ? `${name} is in ${place.join(", ")}.` : `${name} has no location.`;
  }

  const dialog = edit({
    title: `Location of ${name}`,
    about: "It decides which budgets and holds apply, and wins over what the node says of itself.",
    seen: node,
    reread: async () => (await read("node", { name })).node,
    fields,
    affects: async (values) => effect(await act("preview-move", requestFor(node, values, changedIn(dialog)))),
    submit,
    done,
  });
}

function fields({ labels = {} }) {
  const level = (name, hint) => field(LEVELS[name], { name, value: labels[name] }, hint);
  return [
    h(
      "div.pair",
      ["site", "room", "row", "rack"].map((name) => level(name)),
    ),
    level("pdu", "Those that feed it, joined by commas."),
    tick("Force it, even out of a budget or a hold, or under a name like another's", { name: "force" }),
  ];
}

function requestFor({ name, reported_labels: reported = {} }, values, changed) {
  const tidy = (key) =>
    key === "pdu"
      ? values.pdu
          .split(",")
          .map((each) => each.trim())
          .filter(Boolean)
          .join(",")
      : values[key];
  const entries = [...changed].filter((key) => key in LEVELS).map((key) => [key, tidy(key)]);
  // An empty label hides the node's own. Where it has none, there is nothing to hide.
  const isForgotten = ([key, value]) => !value && !reported[key];
  return {
    node: name,
    labels: Object.fromEntries(entries.filter((each) => !isForgotten(each))),
    remove_keys: entries.filter(isForgotten).map(([key]) => key),
  };
}

function effect({ left, entered, evicts, work }) {
  const line = (verb, domain) => h("p", `It ${verb} `, h("strong", domain.name), restrictions(domain));
  const restricted = (domain) => domain.budget || domain.holds || domain.outage;
  const lines = [
    ...entered.map((each) => line("enters", each)),
    ...left.filter(restricted).map((each) => line("leaves", each)),
  ];
  const isHarmless = !evicts && ![...entered, ...left].some(restricted);
  return {
    // A move that no budget or hold bears on needs no second look.
    key: isHarmless || [
      entered.map(({ name, holds = [] }) => [name, holds.map((hold) => hold.id)]),
      evicts && jobsKey(work),
    ],
    view: lines.length > 0 && [lines, work && jobsView(work, evicts ? "will be evicted" : "will move with it")],
  };
}

function restrictions({ nodes, holds = [], outage, limit_watts: limit, used_watts: used, budget }) {
  const hold = ({ drain, start_time: start }) =>
    isLater(start)
      ? `will be ${drain ? "drained" : "on hold"} from ${moment(start)}`
      : drain
        ? "is being drained"
        : "is on hold";
  const spare = used === undefined ? `a limit of ${watts(limit)}` : `${watts(Math.max(limit - used, 0))} to spare`;
  const facts = [
    !nodes && "has no node yet",
    outage && "is down",
    ...holds.map(hold),
    budget && `has ${spare}`,
    budget?.when_over === "evict" && "evicts preemptible jobs while it is over its limit",
  ].filter(Boolean);
  return facts.length ? `, which ${facts.join(", and ")}.` : ".";
}
