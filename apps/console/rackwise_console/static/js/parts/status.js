// The status of a node, a GPU or a domain, as the console's server has worked it out.

import { h } from "../dom.js";
import { count } from "../format.js";
import { badge } from "./blocks.js";

export const isReady = ({ status }) => status.tone === "good";
export const statusBadge = ({ status }) => badge(status.word, status.tone, status.why || undefined);
export const statusNote = ({ status }) => status.why && h("p.note", { class: status.tone }, status.why);

/** For `stats` of the whole fleet. */
export function simulationBadge(stats) {
  const { simulated_devices: simulated, total_devices: total } = stats ?? {};
  const text = simulated === total ? "Simulated fleet" : count(simulated, "simulated GPU");
  return simulated > 0 && badge(text, "simulated", "This is not real hardware");
}
