// The nodes, a page at a time, with their status and their GPUs at a glance.

import { holdDomain } from "../dialogs/holds.js";
import { joinNode } from "../dialogs/joining.js";
import { bringSeveralOnline, takeSeveralOffline } from "../dialogs/several_nodes.js";
import { h } from "../dom.js";
import { UNKNOWN, count, domainParts, placeOf } from "../format.js";
import { emptyState, heading, missingNote, table } from "../parts/blocks.js";
import { domainField } from "../parts/domain_field.js";
import { button, field, filterForm, tick } from "../parts/fields.js";
import { gpuCells, legend, modelsOf, nodeBadges } from "../parts/gpu_cells.js";
import { pager } from "../parts/pager.js";
import { heartbeat, repairLimit, upkeepSummary, versionsOf } from "../parts/upkeep.js";
import { itemLink, linkTo } from "../route.js";
import { may, seesFleet } from "../session.js";

export const nodes = {
  title: () => "Nodes",
  source: "nodes",
  render({ route, data, instead }) {
    const actions = [
      data?.nodes.length > 0 && controls(route.query, data),
      may("CreateJoinToken") && button("Join a node", joinNode, { tone: "primary" }),
    ];
    return [heading({ title: "Nodes" }, actions), filters(route.query), instead ?? list(route, data)];
  },
};

/** A hold covers a whole domain, so it is offered only while nothing else narrows the list. */
function controls({ page, ...filter }, { domain, nodes: rows }) {
  if (filter.selector || filter.search || filter.state) {
    const someAreOffline = rows.some((node) => node.offline_mark);
    return (
      may("TakeOffline") && [
        someAreOffline && button("Bring these online", () => bringSeveralOnline(filter)),
        button("Take these offline", () => takeSeveralOffline(filter, false)),
        button("Drain these nodes", () => takeSeveralOffline(filter, true)),
      ]
    );
  }
  const hold = (text, drain) => button(text, () => holdDomain(domain, drain));
  return may("HoldDomain") && domain && [hold("Hold this domain", false), hold("Drain this domain", true)];
}

function filters({ search, domain, selector, state }) {
  return h(
    "div.toolbar.narrow",
    filterForm(
      (values) => linkTo("nodes", values),
      field("Name", { name: "search", value: search ?? "", placeholder: "Any part" }),
      domainField("filter-domains", domain ?? ""),
      field("Labels", { name: "selector", value: selector ?? "", placeholder: "tier!=spot" }),
      h(
        "div.actions",
        // Its key follows the address, since a reset of the form would otherwise take the tick back.
        h(
          "span",
          { key: state ?? "" },
          tick("Only silent", { name: "state", value: "silent", checked: state === "silent" }),
        ),
        h("button", "Filter"),
        (search || domain || selector || state) && h("a", { href: linkTo("nodes") }, "Clear"),
      ),
    ),
  );
}

function list(route, { nodes: rows, next, missing, repair_limit }) {
  if (!rows.length && !next) {
    return Object.keys(route.query).length
      ? emptyState("No node matches", "Try a wider filter.")
      : emptyState("No nodes yet", "Each GPU host runs the node service, and appears here once it has joined.");
  }
  const columns = [
    ["Node", identity],
    ["Status", (node) => h("div.badges", nodeBadges(node))],
    ["GPUs", (node) => [gpuCells(node), h("p.muted", modelsOf(node.devices))]],
    seesFleet() && ["Jobs", work],
    seesFleet() && ["Checks", upkeepSummary],
    ["Versions", versions],
    seesFleet() && ["Heartbeat", heartbeat],
  ].filter(Boolean);
  const row = (node) => ({ key: node.name, cells: columns.map(([, cell]) => cell(node)) });
  return [
    missingNote(missing),
    table(
      "Nodes",
      columns.map(([title]) => title),
      rows.map(row),
    ),
    h("div.under", legend(), pager(route, next)),
    repairLimit(repair_limit),
  ];
}

function identity(node) {
  const place = placeOf(node);
  return [
    h("a", { href: itemLink("nodes", node.name) }, node.name),
    place &&
      h("p.muted", h("a.plain", { href: linkTo("nodes", { domain: place }) }, domainParts(place).path.join(" / "))),
  ];
}

function work({ devices, allocations }) {
  const pools = [...new Set(devices.map((device) => device.pool).filter(Boolean))];
  if (!pools.length && !allocations) return UNKNOWN;
  return [count(allocations ?? 0, "job"), pools.length > 0 && h("p.muted", `Pool ${pools.join(", ")}`)];
}

function versions(node) {
  const driver = versionsOf(node, "driver_version");
  return node.version || driver
    ? [node.version && h("p", `Rackwise ${node.version}`), driver && h("p.muted", `Driver ${driver}`)]
    : UNKNOWN;
}
