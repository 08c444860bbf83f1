// How a domain's watts are now divided among its nodes and their cards.

import { h } from "../dom.js";
import { UNKNOWN, count, watts } from "../format.js";
import { itemLink } from "../route.js";
import { table } from "./blocks.js";

const JOBS_NAMED = 3;

export function division(nodes) {
  const cards = nodes.flatMap((node) => node.cards ?? []);
  const tallest = Math.max(1, ...cards.map((card) => card.own_limit_watts ?? card.draw_watts ?? 0));
  const key = (look, text) => h("span", h("span.column", { class: look }), text);
  return [
    table(
      "Watts by node",
      ["Node", "Cards", "Cards' limits", "Draw", "Booked", "Jobs"],
      nodes.map((node) => row(node, tallest)),
    ),
    h(
      "p.legend.wraps",
      key("limited", "Power limit"),
      key("drawing", "Draw"),
      cards.some((card) => card.floor_watts) && key("drawing held-back", "Would draw more"),
    ),
  ];
}

function row({ node, cards = [], draw_watts: draw = 0, used_watts: used = 0, estimated }, tallest) {
  const sum = (name) => cards.reduce((all, card) => all + (card[name] ?? 0), 0);
  const heldBack = cards.filter((card) => card.held_back).length;
  return {
    key: node,
    cells: [
      h("a", { href: itemLink("nodes", node) }, node),
      cards.length
        ? h(
            "div.columns",
            cards.map((card) => column(card, tallest)),
          )
        : UNKNOWN,
      sum("limit_watts")
        ? [
            h("strong", watts(sum("limit_watts"))),
            h("span.muted", ` of ${watts(sum("own_limit_watts"))}`),
            heldBack > 0 && h("p.muted", `${count(heldBack, "card")} held back`),
          ]
        : UNKNOWN,
      `${estimated ? "At most " : ""}${watts(draw)}`,
      watts(used),
      jobs(cards),
    ],
  };
}

function column(card, tallest) {
  const { device_uuid: uuid, limit_watts: limit, draw_watts: draw, floor_watts: floor, own_limit_watts: own } = card;
  const facts = [
    `limit ${watts(limit)}`,
    draw !== undefined && `draws ${watts(draw)}`,
    floor && `floor ${watts(floor)}`,
    card.held_back && "would draw more",
  ];
  const label = `${uuid}: ${facts.filter(Boolean).join(", ")}`;
  const parts = {
    "--own": (own ?? tallest) / tallest,
    "--limit": (limit ?? 0) / (own ?? tallest),
    "--draw": (draw ?? 0) / (own ?? tallest),
  };
  return h("span.column", {
    key: uuid,
    role: "img",
    "aria-label": label,
    title: label,
    class: card.held_back && "held-back",
    ...parts,
  });
}

function jobs(cards) {
  const all = [...new Map(cards.flatMap((card) => card.holders).map((each) => [each.allocation_id, each])).values()];
  const link = ({ allocation_id: id, tenant, job_id }) =>
    h("p", { key: id }, h("a", { href: itemLink("jobs", id) }, `${tenant}/${job_id}`));
  const more = all.length - JOBS_NAMED;
  return all.length
    ? [all.slice(0, JOBS_NAMED).map(link), more > 0 && h("p.muted", `and ${more} more`)]
    : h("span.muted", "Idle");
}
