// The pools: what is in each, what is free, and the terms on which its cards are shared.

import { giveGpus } from "../dialogs/gpu_picker.js";
import { createPool, deletePool, editPool, removeGpu, removeNode } from "../dialogs/pools.js";
import { h } from "../dom.js";
import { count, named, number, words } from "../format.js";
import { badge, bar, facts, heading } from "../parts/blocks.js";
import { button } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { POOL_TERMS } from "../parts/pool_terms.js";
import { textOf } from "../parts/terms.js";
import { linkTo } from "../route.js";
import { may } from "../session.js";

export const pools = {
  title: () => "Pools",
  source: "pools",
  render: ({ route, data, instead }) => [
    heading(
      { title: "Pools", about: "Each GPU is in one pool, whose terms say how it is shared." },
      may("ApplyPools") && button("Create a pool", createPool, { tone: "primary" }),
    ),
    instead ?? [h("div.pools", data.pools.map(card)), pager(route, data.next)],
  ],
};

function card(status) {
  const { pool } = status;
  const isOwn = pool.name !== "default" && may("ApplyPools");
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
      h(
        "div.actions",
        may("ApplyPools") && button("Edit", () => editPool(status)),
        isOwn && button("Give it GPUs", () => giveGpus(pool.name)),
        isOwn && !status.allocations && button("Delete", () => deletePool(pool), { tone: "quiet" }),
      ),
    ),
    !status.counts_hidden && [counts(status), members(status, isOwn)],
    status.withheld_nodes &&
      h(
        "p.note.warn",
        `Nobody gets the GPUs of ${named(status.withheld_nodes)}, which left this pool, until a pool names them.`,
      ),
    facts(POOL_TERMS.map((term) => textOf(term, pool) && [term.label, textOf(term, pool)])),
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
  const chip = (remove) => (member) =>
    h(
      "span.chip",
      { key: member },
      member,
      mayRemove && button("×", () => remove(pool.name, member), { label: `Remove ${member}`, tone: "icon" }),
    );
  const { nodes = [], device_uuids: uuids = [], selector, site } = pool;
  const others = total - nodes.length - uuids.length;
  return h(
    "div.badges.members",
    selector && h("a.chip", { href: linkTo("nodes", { selector }) }, `Nodes with ${selector}`),
    nodes.map(chip(removeNode)),
    uuids.map(chip(removeGpu)),
    others > 0 && h("span.muted", `and ${number(others)} more`),
    site && h("span.muted", `only at site ${site}`),
    !total && !selector && h("span.muted", "It has no members yet."),
  );
}
