// One domain: its budget, its last hours, how its watts are divided now, and what is planned for it.

import { WHEN_OVER } from "../dialogs/budgets.js";
import { h } from "../dom.js";
import { count, domainTitle, moment, span, watts } from "../format.js";
import { facts, heading, missingNote, simulatedBadge, tabs } from "../parts/blocks.js";
import { chart } from "../parts/chart.js";
import { division } from "../parts/division.js";
import { budgetText, doubts, headroom, planningControls } from "../parts/domain.js";
import { pager } from "../parts/pager.js";
import { plans } from "../parts/plans.js";
import { statusBadge, statusNote } from "../parts/status.js";
import { itemLink, linkTo } from "../route.js";
import { seesFleet } from "../session.js";

const SPANS = { "5m": "5 minutes", "1h": "1 hour", "12h": "12 hours" };
// Each hue is far from those before it, however many there are.
const GOLDEN_ANGLE = 137.5;

export const domain = {
  title: (route) => route.name,
  source: "domain",
  render({ route, data, instead }) {
    const badges = data && [statusBadge(data.domain), data.history?.simulated && simulatedBadge()];
    return [
      heading({ title: route.name, back: "Power", badges }, data && planningControls(data.domain)),
      instead ?? [
        missingNote(data.missing),
        statusNote(data.domain),
        summary(data),
        data.history && history(route, data),
        plans(data.plans),
        data.nodes.length > 0 && now(route, data),
      ],
    ];
  },
};

const linkWith = ({ name, query }, changes) =>
  itemLink("power", name) + linkTo("", { ...query, ...changes }).slice("#/".length);

function summary({ domain: of, around }) {
  const { name, nodes = 0, budget, limit_watts: limit, used_watts: used, use } = of;
  const link = (each) => h("a.chip", { href: itemLink("power", each) }, domainTitle(each));
  const sharing =
    budget?.share_power && `${count(use?.shared?.gpus ?? 0, "card")}, with a floor of ${budget.floor_percent ?? 50}%`;
  return h(
    "section.card.padded.stack",
    { "aria-label": "Budget" },
    facts([
      seesFleet() && ["Headroom", headroom(of)],
      seesFleet() && ["Booked", watts(used)],
      ["Limit", limit === undefined ? "None" : watts(limit)],
      budget && ["Budget", budgetText(budget)],
      budget && ["While it is over", WHEN_OVER[budget.when_over]],
      sharing && ["Shared among", sharing],
      ["Nodes", nodes ? h("a", { href: linkTo("nodes", { domain: name }) }, count(nodes, "node")) : "None"],
      around.length > 0 && ["Within", h("div.badges", around.map(link))],
    ]),
    doubts(of).length > 0 &&
      h(
        "ul.notes.muted",
        doubts(of).map((line) => h("li", line)),
      ),
  );
}

function history(route, { history: past, domain: { name } }) {
  const { times, nodes, step, estimated, start_time: start } = past;
  const links = Object.fromEntries(Object.entries(SPANS).map(([key, text]) => [text, linkWith(route, { span: key })]));
  const lends = past.enforced_watts.some((each, index) => each !== past.used_watts[index]);
  const lines = [
    { label: estimated.at(-1) ? "Draw, at most" : "Draw", look: "draw", values: past.draw_watts },
    { label: "Booked", look: lends ? "booked" : "enforced", values: past.used_watts },
    lends && { label: "With the cards at their limits", look: "enforced", values: past.enforced_watts },
    { label: "Limit", look: "limit", values: past.limit_watts },
  ].filter(Boolean);
  const byNode = Object.entries(nodes).map(([label, values], index) => ({
    label,
    values,
    hue: 250 + index * GOLDEN_ANGLE,
  }));
  const notes = [
    `Each point is the highest of ${span(step)}.`,
    past.draw_watts.includes(null) && "A gap is a time without samples.",
    estimated.includes(true) && "A card counts at its limit while it has no reading.",
    name.startsWith("pdu:") && "A feed's booking is what it would carry after the loss of another.",
    start > times.at(-1) - past.span &&
      `The history begins at ${moment(start)}, and again whenever the scheduler restarts.`,
  ];
  return h(
    "section.card.padded.stack",
    { "aria-label": "History" },
    h("div.under", h("h2", "Draw and limit"), tabs("Span", links, SPANS[past.span_name])),
    times.length
      ? chart("Draw and limit", times, lines)
      : h("p.muted", "The scheduler has no samples of this domain yet."),
    byNode.length > 0 && [
      h("h2", "Cards' power limits, by node"),
      chart("Cards' power limits, by node", times, byNode),
    ],
    times.length > 0 && h("p.hint", notes.filter(Boolean).join(" ")),
  );
}

function now(route, { nodes, next }) {
  const [rows, legend] = division(nodes);
  return h("section.stack", h("h2", "Where the watts are now"), rows, h("div.under", legend, pager(route, next)));
}
