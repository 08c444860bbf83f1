// The floor: its alarms, and then sites, rooms, rows, racks and feeds, each with its power and its holds.

import { joinNode } from "../dialogs/joining.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { alarms } from "../parts/alarms.js";
import { emptyState, heading, missingNote } from "../parts/blocks.js";
import { domainCard, domainStrip } from "../parts/domain.js";
import { button } from "../parts/fields.js";
import { legend, shelf } from "../parts/gpu_cells.js";
import { isReady, simulationBadge } from "../parts/status.js";
import { linkTo } from "../route.js";
import { may, seesFleet } from "../session.js";
import { domainTree } from "./domain_tree.js";

const UNPLACED = "!site,!room,!row,!rack";
const FEEDS_SHOWN_OPEN = 12;

export const floor = {
  title: () => "Floor",
  source: "floor",
  render({ data, instead }) {
    const about = seesFleet()
      ? "Booked power against each limit, which is the cap less the margin."
      : "Limits and holds. Only operators see power in use.";
    return [heading({ title: "Floor", about, badges: simulationBadge(data?.stats) }), instead ?? building(data)];
  },
};

function building({ domains, nodes, cut, stats, missing, alarms: raised }) {
  const root = domainTree(domains, nodes);
  const placed = root.children.reduce((sum, each) => sum + (each.level === "pdu" ? 0 : (each.nodes ?? 0)), 0);
  const unplaced = cut ? 0 : (stats?.nodes ?? 0) - placed;
  return [
    alarms(raised),
    missingNote(missing),
    stats?.stale_views &&
      h("p.note.bad", `Grants are refused: the scheduler's view of ${stats.stale_views.join(" and ")} is stale.`),
    stats?.nodes > 0 && totals(stats),
    cut && h("p.note.warn", `Only the first ${number(domains.length)} domains are shown.`),
    !domains.length && emptyFloor(stats),
    inside(root, 2),
    h("div.under", nodes.length > 0 && legend(), domains.length > 0 && unplaced > 0 && unplacedNote(unplaced)),
  ];
}

function emptyFloor(stats) {
  if (stats && !stats.nodes) {
    const join = may("CreateJoinToken") && button("Join a node", joinNode, { tone: "primary" });
    return emptyState(
      "No nodes yet",
      "Each GPU host runs the node service, and appears here once it has joined.",
      join,
    );
  }
  const link = h("a.button", { href: linkTo("nodes") }, "Go to the nodes");
  return emptyState(
    "No node has a location yet",
    "Give nodes a site, row or rack, and the floor is drawn from those.",
    link,
  );
}

function unplacedNote(nodes) {
  const link = h("a", { href: linkTo("nodes", { selector: UNPLACED }) }, count(nodes, "node"));
  return h(
    "p.muted",
    link,
    ` ${nodes === 1 ? "has" : "have"} no location, so no rack's budget covers ${nodes === 1 ? "it" : "them"}.`,
  );
}

function totals(stats) {
  const tile = (name, value, note, isBad) =>
    h("div.card.tile", { class: isBad && "bad" }, h("dt", name), h("dd", h("strong", value), h("span.muted", note)));
  const { unhealthy_devices: faulty = 0, offline_devices: offline = 0, silent_devices: silent = 0 } = stats;
  const silentLink = h("a", { href: linkTo("nodes", { state: "silent" }) }, `${number(silent)} silent`);
  return h(
    "dl.tiles",
    tile("GPUs", number(stats.total_devices), `in ${count(stats.nodes, "node")}`),
    tile("In use", number(stats.allocated_devices), `${count(stats.allocations ?? 0, "job")}, running or queued`),
    tile("Free", number(stats.available_devices), "whole, power permitting"),
    tile(
      "Faulty",
      number(faulty),
      [`${number(offline)} offline, `, silent ? silentLink : "0 silent"],
      faulty + silent > 0,
    ),
  );
}

function inside({ name, children, hosts }, depth) {
  const [racks, feeds] = ["rack", "pdu"].map((level) => children.filter((each) => each.level === level));
  const areas = children.filter((each) => each.level !== "rack" && each.level !== "pdu");
  const loose =
    hosts.length > 0 && h("div.rack", h(`h${depth}.level`, name ? "In no rack" : "No location"), shelf(hosts));
  const needsCare = feeds.some((each) => each.holds || !isReady(each));
  return [
    areas.map((each) => area(each, depth)),
    racks.length + hosts.length > 0 &&
      h(
        "div.racks",
        racks.map((each) => domainCard(each, depth)),
        loose,
      ),
    feeds.length > 0 &&
      h(
        "details.feeds",
        { open: feeds.length <= FEEDS_SHOWN_OPEN || needsCare },
        h("summary", count(feeds.length, "power feed")),
        h(
          "div.racks",
          feeds.map((each) => domainCard(each, depth)),
        ),
      ),
  ];
}

function area(domain, depth) {
  return h(
    "div.area",
    { key: domain.name, class: depth === 2 ? "card" : domain.level },
    domainStrip(domain, depth),
    inside(domain, depth + 1),
  );
}
