// The nodes and the jobs that a dialog is about to affect.

import { act, Failure } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";

/** `target` is `{node}`, `{device_uuid}` or `{domain}`. `fate` follows the jobs' count, as "will be evicted" does. */
export async function workOn(target, fate, { evicts = false } = {}) {
  const work = await act("preview-drain", target);
  const { node_count: nodes = 0, nodes: names = [] } = work;
  return {
    key: [nodes, names, evicts && jobsKey(work)],
    view: [target.domain && nodesView(work), jobsView(work, fate)],
  };
}

/** Where there are too many to name, some job always comes or goes, and nobody could ever confirm. */
export const jobsKey = ({ job_count: all = 0, jobs = [] }) =>
  all > jobs.length ? "many" : jobs.map((job) => job.allocation_id);

export const nodesView = ({ node_count: all = 0, nodes = [] }) => listing(count(all, "node"), nodes, all);

export function jobsView({ job_count: all = 0, jobs = [] }, fate) {
  const names = jobs.map((job) => `${job.tenant}/${job.job_id}`);
  return all ? listing(`${count(all, "job")} ${fate}`, names, all) : h("p", "No job is there now.");
}

function listing(title, names, all) {
  const rest = all > names.length ? `, and ${number(all - names.length)} more` : "";
  return h("p", h("strong", title), names.length > 0 && h("span.muted", `: ${names.join(", ")}${rest}`));
}

/** The domain as it is now. */
export async function domainNamed(name) {
  const { domains: [found] = [] } = await act("find-domains", { names: [name] });
  if (!found) throw new Failure(`there is no domain ${name} any more`, 404);
  return found;
}
