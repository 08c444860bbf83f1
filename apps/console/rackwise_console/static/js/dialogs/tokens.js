// Making, confirming and revoking a token.

import { act } from "../api.js";
import { h } from "../dom.js";
import { count, moment, named, words } from "../format.js";
import { refresh } from "../live.js";
import { copyButton } from "../parts/copying.js";
import { amountField, button, choice, field, form, tick } from "../parts/fields.js";
import { seesFleet } from "../session.js";
import { ask, footer, openDialog } from "./dialog.js";

const TENANT_ROLES = { tenant_user: "Tenant user: runs jobs", tenant_admin: "Tenant admin: also makes tokens" };
const FLEET_ROLES = { viewer: "Viewer: reads everything", operator: "Operator: runs the fleet", admin: "Admin" };

export function createToken(tenant) {
  const dialog = openDialog("Make a token", ({ show, close }) => {
    async function submit({ role, lifetime, ...values }) {
      const lasting = lifetime ? `${lifetime.value ?? 0}s` : undefined;
      const made = await act("create-token", { ...values, role: `ROLE_${role.toUpperCase()}`, lifetime: lasting });
      show(h("div.stack", secret(made, close)));
      dialog.querySelector("button").focus();
      refresh();
    }

    const fields = h(
      "div.pair",
      field("Holder", { name: "name", required: true, placeholder: "ana" }),
      seesFleet() && field("Tenant", { name: "tenant", value: tenant }, "Only for a tenant's roles."),
      choice("Role", { name: "role" }, { ...TENANT_ROLES, ...(seesFleet() && FLEET_ROLES) }),
      amountField(
        "Lasts",
        "duration",
        { name: "lifetime", placeholder: "90d", words: ["forever"] },
        "Such as 12h. 0 or forever has no end.",
      ),
    );
    return form({ submit }, fields, footer(close, "Make it"));
  });
}

function secret({ token, credential: { holder, role, expire_time: until } }, close) {
  return [
    h("p", `The token of ${holder}, with the role ${words(role).toLowerCase()}:`),
    h("pre", token),
    h("p.muted", `It is not shown again. It ${until ? `lasts until ${moment(until)}` : "never expires"}.`),
    h("div.actions.end", copyButton(), button("Done", close)),
  ];
}

export function revokeToken({ id, kind, holder, is_own }) {
  async function affects({ keep_issued }) {
    const made = await act("made-with", { id });
    const fate = `${count(made.count, "token")} made with it will ${keep_issued ? "stay" : "end too"}: ${named(made.holders, made.count)}.`;
    return { key: made, view: h("p", made.count ? fate : "No token was made with it.") };
  }

  function done(_values, { credentials = [], unconfirmed_services: late }) {
    if (!credentials.length) return "That token had already ended.";
    return `Revoked: ${named(credentials.map((each) => each.holder))}.${late ? ` Not yet confirmed by ${named(late)}.` : ""}`;
  }

  ask({
    title: `Revoke a token of ${holder}`,
    about: is_own
      ? "You are signed in with it, so you will be signed out."
      : "Its calls are refused at once. The jobs that it submitted go on.",
    fields: kind === "token" && tick("Keep the tokens that were made with it", { name: "keep_issued" }),
    verb: "Revoke",
    tone: "danger",
    affects,
    submit: ({ keep_issued }) => act("revoke", { id_or_holder: id, keep_issued: Boolean(keep_issued) }),
    done,
  });
}

export function confirmToken({ id, holder }) {
  ask({
    title: `Confirm a token of ${holder}`,
    about: "It came back with a restored backup, and may have been revoked since. Confirm it only if it was not.",
    verb: "Confirm",
    submit: () => act("confirm-token", { ids_or_holders: [id] }),
    done: (_, { credentials }) => (credentials ? `The token of ${holder} works again.` : "That token was not held."),
  });
}
