// Creating, editing, shrinking and deleting a pool.

import { act, Failure, read } from "../api.js";
import { h } from "../dom.js";
import { count, named } from "../format.js";
import { field, tick } from "../parts/fields.js";
import { POOL_TERMS, SHARING_TERMS } from "../parts/pool_terms.js";
import { describeChange, patchOf, termField } from "../parts/terms.js";
import { ask, edit } from "./dialog.js";

async function readPool(name) {
  const [status] = (await read("pools", { name })).pools;
  if (!status) throw new Failure(`pool ${name} has been deleted`, 404);
  return status;
}

export function createPool() {
  async function submit({ name, tenant, selector, ...values }) {
    const { given } = await patchOf(SHARING_TERMS, values, new Set(Object.keys(values)));
    const answer = await act("create-pool", { name, tenant, selector, ...given });
    return selector ? answer : {}; // That it has no devices yet needs no warning.
  }

  ask({
    title: "Create a pool",
    fields: [
      h(
        "div.pair",
        field("Name", { name: "name", required: true }),
        field("Only for tenant", { name: "tenant", placeholder: "All" }),
      ),
      field(
        "Nodes with labels",
        { name: "selector", placeholder: "rack=r01" },
        "Or leave it empty, and pick GPUs afterwards.",
      ),
      h(
        "div.pair",
        SHARING_TERMS.map((term) => termField(term)),
      ),
    ],
    verb: "Create",
    submit,
    done: ({ name }) => `Pool ${name} is created.`,
  });
}

export function editPool(status) {
  const { name } = status.pool;

  async function submit(values, changed, seen) {
    const { given, resets } = await patchOf(POOL_TERMS, values, changed);
    const request = { pools: [{ name, ...given }], resets: resets.map((path) => ({ name, path })) };
    return act("apply-pools", { ...request, as_read: [seen.as_read] });
  }

  edit({
    title: `Terms of pool ${name}`,
    seen: status,
    reread: () => readPool(name),
    fields: ({ pool }) =>
      h(
        "div.pair",
        POOL_TERMS.map((term) => termField(term, pool)),
      ),
    submit,
    done: (_, { differences: [change] = [] }) =>
      describeChange(`pool ${name}`, POOL_TERMS, change?.before ?? status.pool, change?.after ?? status.pool),
  });
}

const LEAVING =
  "A GPU that leaves keeps its jobs, and goes to the pool that its node or labels put it in, or else to default.";

export function removeGpu(name, uuid) {
  ask({
    title: `Take ${uuid} out of ${name}`,
    about: LEAVING,
    verb: "Remove",
    submit: () => act("remove-from-pool", { name, device_uuids: [uuid] }),
    done: `${name} no longer names ${uuid}.`,
  });
}

export async function removeNode(name, node) {
  // A pool may name a node that is not in the fleet.
  const { nodes } = await read("pool-gpus", { node }).catch(() => ({ nodes: [{ devices: [] }] }));
  const gpus = nodes[0].devices.filter((each) => each.pool === name);
  const chosen = (values) => gpus.filter((_, index) => values[`gpu${index}`]).map((each) => each.uuid);
  const isWhole = (values) => chosen(values).length === gpus.length;

  function submit(values) {
    if (!isWhole(values) && !chosen(values).length) throw new Failure("tick at least one GPU", 400);
    return act("remove-from-pool", { name, nodes: [node], device_uuids: isWhole(values) ? [] : chosen(values) });
  }

  const box = ({ uuid, jobs }, index) =>
    tick([uuid, jobs.length > 0 && h("span.muted", ` in use by ${named(jobs)}`)], {
      name: `gpu${index}`,
      checked: true,
    });
  ask({
    title: `Take ${node} out of ${name}`,
    about: `${LEAVING} Untick those that should stay.`,
    fields: h("div.badges.column", gpus.map(box)),
    verb: "Remove",
    submit,
    done: (values) => `${name} no longer names ${isWhole(values) ? node : named(chosen(values))}.`,
  });
}

export function deletePool({ name, tenant, users }) {
  async function affects() {
    const { total_devices: total = 0, pool } = await readPool(name);
    return { key: [total, pool.tenant, pool.users], view: h("p", `${count(total, "GPU")} will return to default.`) };
  }

  ask({
    title: `Delete pool ${name}`,
    fields: [(tenant || users) && tick("Open its GPUs to everyone", { name: "release", required: true })],
    verb: "Delete",
    tone: "danger",
    affects,
    submit: ({ release }) => act("apply-pools", { removed_names: [name], released: release ? [name] : [] }),
    done: (_, { differences }) => (differences ? `Pool ${name} is deleted.` : `Pool ${name} was already gone.`),
  });
}
