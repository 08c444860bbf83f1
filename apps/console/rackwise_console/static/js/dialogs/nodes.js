// Taking a node or one of its GPUs out of service, checking it, and putting it back.
// A `target` is `{node}` or `{device_uuid}`.

import { act, read } from "../api.js";
import { h } from "../dom.js";
import { count, words } from "../format.js";
import { graceField, graceOf, reasonField } from "../parts/fields.js";
import { workOn } from "./affected.js";
import { ask } from "./dialog.js";

const nameOf = (target) => target.node ?? target.device_uuid;

export function takeOffline(target, drain) {
  const verb = drain ? "Drain" : "Take offline";

  function done(_, { mark, draining_allocation_ids: told = [] }) {
    const jobs = told.length ? `, and is being drained of ${count(told.length, "job")}` : "";
    return `${nameOf(mark)} is offline${jobs}.`;
  }

  ask({
    title: `${verb}: ${nameOf(target)}`,
    about: drain ? "It goes offline, and its jobs are evicted." : "It takes no new jobs. Those that it has run on.",
    fields: [reasonField(), drain && graceField()],
    verb,
    tone: drain ? "danger" : "primary",
    affects: () => workOn(target, drain ? "will be evicted" : "will run on", { evicts: drain }),
    submit: (values) =>
      act("take-offline", { ...target, reason: values.reason, drain, keep_jobs: !drain, grace: graceOf(values) }),
    done,
  });
}

export function bringOnline(target, nodeName) {
  let key;

  async function affects() {
    const { node } = await read("node", { name: nodeName });
    const mark = (target.node ? node : node.devices.find((each) => each.uuid === target.device_uuid))?.offline_mark;
    // With the mark gone, there is nobody's decision left to undo.
    if (!mark) return { key };
    key = [mark.actor, mark.reason, mark.drain];
    return { key, view: h("p", `${mark.actor} took it offline${mark.reason ? ` (${mark.reason})` : ""}.`) };
  }

  ask({
    title: `Bring online: ${nameOf(target)}`,
    about: "Holds on its domains, and evictions that have begun, go on.",
    verb: "Bring online",
    affects,
    submit: () => act("bring-online", target),
    done: (_, { mark }) => `${nameOf(target)} ${mark ? "is no longer offline" : "was already online"}.`,
  });
}

export function requestCheck(target) {
  ask({
    title: `Check: ${nameOf(target)}`,
    about: "Each GPU is checked once it is idle, and takes no job meanwhile. One that fails is quarantined.",
    verb: "Check",
    affects: () => workOn(target, "will finish first"),
    submit: () => act("request-check", target),
    done: (_, { devices }) => `${count(devices.length, "GPU")} of ${devices[0].node} will be checked.`,
  });
}

export function clearQuarantine({ uuid, fault_id, health_reason: reason }) {
  ask({
    title: `Clear the quarantine of ${uuid}`,
    about: `${reason ? `Its fault is: ${reason}. ` : ""}Do this once it is mended. A fault that is still there quarantines it again.`,
    verb: "Clear",
    submit: () => act("clear-quarantine", { device_uuid: uuid, fault_id }),
    done: (_, { device }) =>
      device.health === "quarantined"
        ? `${uuid} stays quarantined, for a later fault.`
        : `${uuid} is cleared. Its health is ${words(device.health).toLowerCase()} now.`,
  });
}
