// What surrounds every view: the navigation, who is signed in, and the state of the connection.

import { h } from "./dom.js";
import { words } from "./format.js";
import { badge } from "./parts/blocks.js";
import { button } from "./parts/fields.js";
import { linkTo } from "./route.js";
import { session } from "./session.js";

const SECTIONS = { floor: "Floor", power: "Power", nodes: "Nodes", jobs: "Jobs", pools: "Pools", tenants: "Tenants" };

export const brand = () => h("span.brand", h("img", { src: "static/icon.svg", alt: "" }), "Rackwise");

export function frame({ section: current, place, failure, onSignOut }, content) {
  const isLost = Boolean(failure?.isPassing);
  const link = ([section, title]) =>
    h("a", { href: linkTo(section), "aria-current": section === current && "page" }, title);
  return [
    h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to content"),
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Views" }, Object.entries(SECTIONS).map(link)),
      h("span.pulse", { class: isLost && "lost" }, isLost ? "Reconnecting" : "Live"),
      visitor(onSignOut),
    ),
    isLost && h("p.banner", { role: "alert" }, `${failure.message} What you see may be out of date. Trying again…`),
    h("main", { key: place, tabindex: -1, class: isLost && "stale" }, content),
  ];
}

function visitor(onSignOut) {
  const { holder, role } = session.user;
  if (session.insecure) return badge("Insecure: everyone is admin", "warn");
  return h(
    "span.visitor",
    h("span.clip", { title: holder }, holder),
    badge(words(role)),
    button("Sign out", onSignOut),
  );
}
