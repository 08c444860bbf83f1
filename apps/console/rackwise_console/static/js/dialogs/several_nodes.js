// Taking the nodes that a filter shows out of service, and putting them back.

import { act, Failure } from "../api.js";
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { graceField, graceOf, reasonField } from "../parts/fields.js";
import { jobsKey, jobsView, nodesView } from "./affected.js";
import { ask } from "./dialog.js";

export function takeSeveralOffline(filter, drain) {
  const verb = drain ? "Drain" : "Take offline";
  ask({
    title: `${verb}: the nodes that the filter shows`,
    about: drain
      ? "They go offline, and their jobs are evicted."
      : "They take no new jobs. Those that they have run on.",
    fields: [reasonField(), drain && graceField()],
    verb,
    tone: drain ? "danger" : "primary",
    affects: () => shownBy(filter, drain ? "will be evicted" : "will run on", drain),
    submit: (values, _, affected) =>
      act("take-nodes-offline", {
        nodes: namesIn(affected),
        reason: values.reason,
        drain,
        keep_jobs: !drain,
        grace: graceOf(values),
      }),
    done: (_, { nodes, jobs }) => `${are(nodes)} offline${jobs ? `, and being drained of ${count(jobs, "job")}` : ""}.`,
  });
}

export function bringSeveralOnline(filter) {
  ask({
    title: "Bring online: the nodes that the filter shows",
    about: "Holds on their domains, marks on single GPUs, and evictions that have begun, go on.",
    verb: "Bring online",
    affects: () => shownBy(filter),
    submit: (_values, _element, affected) => act("bring-nodes-online", { nodes: namesIn(affected) }),
    done: (_, { nodes }) => (nodes ? `${are(nodes)} no longer offline.` : "None of them was offline."),
  });
}

const are = (nodes) => `${count(nodes, "node")} ${nodes === 1 ? "is" : "are"}`;

async function shownBy(filter, fate, evicts) {
  const { names = [], work, most } = await act("preview-nodes", filter);
  if (most)
    return {
      names,
      key: most,
      view: h(
        "p.problem",
        `The filter shows more than ${number(most)} nodes, which is the most that can be changed at once.`,
      ),
    };
  return { names, key: [names, evicts && jobsKey(work)], view: [nodesView(work), fate && jobsView(work, fate)] };
}

function namesIn({ names }) {
  if (!names.length) throw new Failure("nothing is done. Change the filter first", 400);
  return names;
}
