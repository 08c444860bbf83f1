// A node's GPUs at a glance.

import { h } from "../dom.js";
import { count, words } from "../format.js";
import { itemLink } from "../route.js";
import { seesFleet } from "../session.js";
import { simulatedBadge } from "./blocks.js";
import { isReady, statusBadge } from "./status.js";

const STATES = {
  free: "idle",
  busy: "in use",
  offline: "offline",
  unknown: "unknown",
  faulty: "faulty",
  healthy: "healthy",
};
const OF_STATUS = { Offline: "offline", Unknown: "unknown" };

function stateOf(device, node) {
  if (!isReady(device)) return OF_STATUS[device.status.word] ?? "faulty";
  if (device.jobs?.length || device.foreign_use) return "busy";
  if (node.offline_mark) return "offline";
  return device.jobs ? "free" : "healthy";
}

export function gpuCells(node) {
  const { devices } = node;
  const states = devices.map((device) => stateOf(device, node));
  const summary = Object.entries(STATES)
    .filter(([state]) => states.includes(state))
    .map(([state, text]) => `${states.filter((each) => each === state).length} ${text}`)
    .join(", ");
  const cell = (device, index) =>
    h("span.cell", {
      class: states[index],
      title: [device.uuid, device.status.word, ...(device.jobs ?? [])].join("\n"),
      "--part": device.jobs?.length ? Math.max(Math.min(device.booked_milli / 1000, 1), 0.2) : 1,
    });
  return h("div.gpus", h("span.cells", { "aria-hidden": "true" }, devices.map(cell)), h("span.summary", summary));
}

/** A line for each node, as they stand in a rack. */
export function shelf(nodes) {
  const line = (node) =>
    h(
      "li",
      { key: node.name },
      h(
        "a.plain.clip",
        { href: itemLink("nodes", node.name), title: `${node.name}: ${modelsOf(node.devices)}` },
        node.name,
      ),
      [!isReady(node) && statusBadge(node), gpuCells(node)],
    );
  return nodes.length > 0 && h("ul.shelf", nodes.map(line));
}

export function legend() {
  const states = [...(seesFleet() ? ["free", "busy"] : ["healthy"]), "offline", "unknown", "faulty"];
  return h(
    "p.legend.wraps",
    states.map((state) => h("span", h("span.cell", { class: state }), words(STATES[state]))),
  );
}

export function modelsOf(devices) {
  const models = devices.map((device) => device.model ?? "unknown model");
  const each = (model) => `${models.filter((other) => other === model).length} × ${model}`;
  return [...new Set(models)].map(each).join(", ") || count(0, "GPU");
}

export const nodeBadges = (node) => [statusBadge(node), node.simulated && simulatedBadge()];
