// Holds, drains and curtailments, in force or planned.

import { endCurtailment } from "../dialogs/curtailments.js";
import { liftHolds } from "../dialogs/holds.js";
import { h } from "../dom.js";
import { UNKNOWN, isLater, moment, watts, words } from "../format.js";
import { itemLink } from "../route.js";
import { may } from "../session.js";
import { badge, table } from "./blocks.js";
import { button } from "./fields.js";

const TITLE = "Maintenance and curtailment";

export function plans({ first, count }) {
  const columns = ["What", "Domain", "From", "Until", "Reason", ...(may("UnholdDomain") ? [""] : [])];
  const row = (plan, index) => ({
    key: `${plan.domain} ${plan.id ?? index}`,
    cells: cells(plan).slice(0, columns.length),
  });
  return h(
    "section.stack",
    h("h2", TITLE),
    count ? table(TITLE, columns, first.map(row)) : h("p.muted", "Nothing is in force or planned."),
    count > first.length && h("p.muted", `These are the first ${first.length} of ${count}. Search to see the others.`),
  );
}

function cells(plan) {
  const { kind, domain, start_time: start, end_time: end, reason, actor } = plan;
  const what = kind === "curtailment" ? `Curtailment to ${watts(plan.cap_watts)}` : words(kind);
  const verb = isLater(start) ? "Call off" : kind === "curtailment" ? "End" : "Lift";
  const stop = () => (kind === "curtailment" ? endCurtailment(plan) : liftHolds({ name: domain, holds: [plan] }));
  return [
    h("div.badges", what, isLater(start) ? badge("Planned", "busy") : badge("In force", "warn")),
    h("a", { href: itemLink("power", domain) }, domain),
    moment(start ?? plan.create_time),
    end ? moment(end) : "It is lifted",
    [reason ?? UNKNOWN, actor && h("p.muted", `Set by ${actor}`)],
    h("div.actions.end", button(verb, stop, { label: `${verb}: ${kind} of ${domain}`, tone: "quiet" })),
  ];
}
