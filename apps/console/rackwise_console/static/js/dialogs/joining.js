// The command that joins a new node.

import { act } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { copyButton } from "../parts/copying.js";
import { button, field, form } from "../parts/fields.js";
import { session } from "../session.js";
import { footer, openDialog } from "./dialog.js";

const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

export function joinNode() {
  const dialog = openDialog("Join a node", ({ show, close }) => {
    async function submit(values) {
      show(h("div.stack", instructions(values, await act("join-command", values), close)));
      dialog.querySelector("button").focus();
    }

    const hint = "As the new node reaches it. Empty gives the addresses that the console uses.";
    return form(
      { submit },
      field("Node's name", { name: "node", required: true, placeholder: "r01-n4" }),
      !session.insecure && field("Control plane's host", { name: "host", value: location.hostname }, hint),
      footer(close, "Get the command"),
    );
  });
}

function instructions({ node, host }, { command, expire_time: until }, close) {
  return [
    h("p", `Run this on ${node}, with Rackwise installed:`),
    h("pre", command),
    session.insecure &&
      h(
        "p.note.warn",
        "An insecure server takes nodes only from its own host. Start it without --insecure to join others.",
      ),
    LOOPBACK.test(host) && h("p.note.warn", `${host} works only on the control plane's own host.`),
    until && h("p.muted", `Its token works once, until ${moment(until)}, and is not shown again.`),
    until &&
      h(
        "p.muted",
        "For external jobs, also copy ",
        h("code", "shared.key"),
        " from attestation's state folder to the node's.",
      ),
    h("div.actions.end", copyButton(), button("Done", close)),
  ];
}
