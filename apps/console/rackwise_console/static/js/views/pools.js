// The pools: what is in each, what is free, and the terms on which its cards are shared.

import { act } from "../api.js";
import { giveGpus } from "../dialogs/gpu_picker.js";
import { createPool, deletePool, removeMember } from "../dialogs/pools.js";
import { h } from "../dom.js";
import { count, number, words } from "../format.js";
import { announce } from "../notices.js";
import { badge, bar, facts, heading } from "../parts/blocks.js";
import { button, form } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { termFields, termsOf } from "../parts/pool_terms.js";
import { linkTo } from "../route.js";
import { mayOperate, seesFleet } from "../session.js";

export const pools = {
  title: () => "Pools",
  source: "pools",
  render: ({ route, data, instead }) => [
    heading(
      { title: "Pools", about: "Each GPU is in one pool, whose terms say how it is shared." },
      mayOperate() && button("Create a pool", createPool, { tone: "primary" }),
    ),
    instead ?? [h("div.pools", data.pools.map(card)), pager(route, data.next)],
  ],
};

function card(status) {
  const { pool } = status;
  const isOwn = pool.name !== "default" && mayOperate();
  return h(
    "section.card.padded.stack",
    { key: pool.name, "aria-label": `Pool ${pool.name}` },
    h(
      "div.heading",
      h(
        "div.title",
        h("h2", pool.name),
        pool.tenant && badge(`Only ${pool.tenant}`, "busy"),
        pool.min_trust_tier && badge(`Needs ${words(pool.min_trust_tier)}`),
        h("span.muted", count(status.allocations ?? 0, "job")),
      ),
      isOwn &&
        h(
          "div.actions",
          button("Give it GPUs", () => giveGpus(pool.name)),
          button("Delete", () => deletePool(pool), { tone: "quiet" }),
        ),
    ),
    // A tenant is told the counts only of a pool that is its own.
    (seesFleet() || pool.tenant) && [counts(status), members(status, isOwn)],
    mayOperate() ? controls(pool) : terms(pool),
  );
}

function counts(status) {
  const gauge = (what, free = 0, total = 0) =>
    h(
      "div.power",
      h("p", h("strong", number(free)), h("span.muted", ` of ${number(total)} ${what} free`)),
      bar(`${what} free`, free, total, { calm: true }),
    );
  return h(
    "div.pair",
    gauge("GPUs", status.available_devices, status.total_devices),
    gauge("virtual GPUs", status.available_virtual_gpus, status.total_virtual_gpus),
  );
}

function members({ pool, members: total }, mayRemove) {
  if (pool.name === "default") return h("p.muted", "Has every GPU that is in no other pool.");
  const chip = (kind) => (member) =>
    h(
      "span.chip",
      { key: member },
      member,
      mayRemove &&
        button("×", () => removeMember(pool.name, kind, member), { label: `Remove ${member}`, tone: "icon" }),
    );
  const { nodes = [], device_uuids: uuids = [], selector, site } = pool;
  const others = total - nodes.length - uuids.length;
  return h(
    "div.badges.members",
    selector && h("a.chip", { href: linkTo("nodes", { selector }) }, `Nodes with ${selector}`),
    nodes.map(chip("nodes")),
    uuids.map(chip("device_uuids")),
    others > 0 && h("span.muted", `and ${number(others)} more`),
    site && h("span.muted", `only at site ${site}`),
    !total && !selector && h("span.muted", "It has no members yet."),
  );
}

function controls(pool) {
  async function submit(values, element) {
    await announce(
      `The terms of ${pool.name} are saved.`,
      await act("set-pool-terms", { name: pool.name, ...termsOf(values) }),
    );
    element.reset(); // From here on the controls follow the pool again.
  }

  return form({ submit, class: "terms" }, termFields(pool), h("button", "Save"));
}

function terms({ sharing_ratio, optimization, time_quantum_ms }) {
  return facts([
    ["Sharing ratio", `${sharing_ratio} to a card`],
    ["Optimisation", words(optimization)],
    ["Quantum", `${number(time_quantum_ms)} ms`],
  ]);
}
