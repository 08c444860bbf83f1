// The domains that are over their limits or down, for the top of a page.

import { h } from "../dom.js";
import { count, moment, watts } from "../format.js";
import { itemLink } from "../route.js";

export function alarms({ first, count: all }) {
  const line = (domain) =>
    h(
      "li",
      { key: domain.name },
      h("a", { href: itemLink("power", domain.name) }, domain.name),
      ` ${alarmText(domain)}`,
    );
  return (
    all > 0 &&
    h(
      "section.note.bad.alarms",
      { "aria-label": "Alarms" },
      h("h2", { role: "alert" }, count(all, "alarm")),
      h("ul", first.map(line)),
      all > first.length && h("p.muted", `The ${first.length} gravest are shown.`),
    )
  );
}

function alarmText({ alarm, outage, headroom_watts: headroom, limit_watts: limit, use }) {
  if (alarm === "down") return `is marked down${outage.reason ? `: ${outage.reason}` : "."}`;
  const amount = headroom < 0 ? `${watts(-headroom)} ` : "";
  return `is ${amount}over its limit of ${watts(limit)}${use?.alarm ? `, since ${moment(use.alarm.create_time)}` : ""}.`;
}
