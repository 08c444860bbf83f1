// Creating, shrinking and deleting a pool.

import { act } from "../api.js";
import { h } from "../dom.js";
import { field, tick } from "../parts/fields.js";
import { termFields, termsOf } from "../parts/pool_terms.js";
import { ask } from "./dialog.js";

export function createPool() {
  async function submit({ name, tenant, selector, ...values }) {
    const answer = await act("create-pool", { name, tenant, selector, ...termsOf(values) });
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
      h("div.terms", termFields()),
    ],
    verb: "Create",
    submit,
    done: ({ name }) => `Pool ${name} is created.`,
  });
}

export function removeMember(name, kind, member) {
  ask({
    title: `Take ${member} out of ${name}`,
    about: "It keeps its jobs, and goes to whichever pool its node or labels put it in, or else to default.",
    verb: "Remove",
    submit: () => act("remove-from-pool", { name, [kind]: [member] }),
    done: `${member} has left ${name}.`,
  });
}

export function deletePool({ name, tenant, users }) {
  ask({
    title: `Delete pool ${name}`,
    about: "Its GPUs return to default. This is refused while it has a job.",
    fields: [(tenant || users) && tick("Open its GPUs to everyone", { name: "release", required: true })],
    verb: "Delete",
    tone: "danger",
    submit: ({ release }) => act("delete-pool", { removed_names: [name], released: release ? [name] : [] }),
    done: `Pool ${name} is deleted.`,
  });
}
