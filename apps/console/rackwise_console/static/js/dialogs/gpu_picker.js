// Picks nodes and single GPUs for a pool, a page at a time.

import { act, read } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { count, named } from "../format.js";
import { announce } from "../notices.js";
import { badge } from "../parts/blocks.js";
import { domainField } from "../parts/domain_field.js";
import { button, form, tick } from "../parts/fields.js";
import { footer, openDialog } from "./dialog.js";

const endOf = (uuid) => uuid.split("-").at(-1).slice(-4);

export function giveGpus(pool) {
  const picked = { nodes: new Set(), device_uuids: new Set() };
  let shown = { nodes: [] };

  const dialog = openDialog(`Give GPUs to ${pool}`, ({ close }) => {
    async function submit() {
      const answer = await act("add-to-pool", {
        name: pool,
        nodes: [...picked.nodes],
        device_uuids: [...picked.device_uuids],
      });
      close();
      announce(
        answer.changed
          ? `${pool} now has ${named([...picked.nodes, ...picked.device_uuids])}.`
          : `${pool} already had them.`,
        answer,
      );
    }

    return [
      h("p.muted", "A GPU that moves keeps its jobs, and takes this pool's once they have left."),
      h(
        "div.toolbar",
        form({ submit: ({ domain }) => load(domain) }, domainField("picker-domains"), h("button", "Filter")),
      ),
      form({ submit }, slot("nodes", { class: "picker" }), slot("picked", { class: "muted" }), footer(close, "Give")),
    ];
  });
  dialog.classList.add("wide");
  dialog.querySelector("form").requestSubmit();

  async function load(domain, page = "") {
    shown = { ...(await read("pool-gpus", { domain, page })), domain, page };
    redraw();
  }

  function redraw() {
    const turn = (text, page) => button(text, () => load(shown.domain, page).catch(showFailure));
    const list = shown.nodes.filter((node) => node.devices.length);
    draw(
      slotIn(dialog, "nodes"),
      list.length ? list.map(row) : h("p.muted", "No node here has a GPU."),
      h("div.actions", shown.page && turn("First nodes", ""), shown.next && turn("Next nodes", shown.next)),
    );
    draw(
      slotIn(dialog, "picked"),
      `Picked: ${count(picked.nodes.size, "whole node")} and ${count(picked.device_uuids.size, "single GPU")}.`,
    );
  }

  function showFailure(failure) {
    draw(slotIn(dialog, "problem"), h("p.note.bad", failure.message));
  }

  function box(text, set, name, props) {
    function onchange({ target }) {
      if (target.checked) set.add(name);
      else set.delete(name);
      redraw();
    }

    return tick(text, { checked: set.has(name), onchange, "aria-label": name, ...props });
  }

  function row({ name, devices }) {
    const pools = [...new Set(devices.map((device) => device.pool))].join(", ");
    const models = [...new Set(devices.map((device) => device.model))].join(", ");
    const jobs = [...new Set(devices.flatMap((device) => device.jobs))];
    const gpu = (device) =>
      box(
        [endOf(device.uuid), device.jobs.length > 0 && [" ", badge("busy", "busy", named(device.jobs))]],
        picked.device_uuids,
        device.uuid,
        {
          disabled: picked.nodes.has(name) || device.pool === pool,
          title: `${device.uuid}, in ${device.pool}`,
        },
      );
    return h(
      "div.pick",
      { key: name },
      h(
        "div",
        box(h("strong", name), picked.nodes, name),
        h("p.muted", `${models} · in ${pools}`),
        jobs.length > 0 && h("p.muted", `In use by ${named(jobs, jobs.length, 3)}`),
      ),
      h("div.badges", devices.map(gpu)),
    );
  }
}
