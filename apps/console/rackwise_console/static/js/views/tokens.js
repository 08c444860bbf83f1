// The tokens and sign-ins that are in force.

import { confirmToken, createToken, revokeToken } from "../dialogs/tokens.js";
import { h } from "../dom.js";
import { moment, words } from "../format.js";
import { badge, emptyState, table } from "../parts/blocks.js";
import { button, choice } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { hasTokens, tenantFilter, tenantHeading } from "../parts/tenant_frame.js";
import { may } from "../session.js";

const COLUMNS = ["Holder", "Role", "Made", "Expires", ""];

export const tokens = {
  title: () => "Tokens",
  source: "tokens",
  under: "tenants",
  render: ({ route, data, instead }) => [
    tenantHeading(
      route,
      "Tokens",
      "Who may call Rackwise. A token's secret is shown once, when it is made.",
      hasTokens("CreateToken") && button("Make a token", () => createToken(route.query.tenant), { tone: "primary" }),
    ),
    tenantFilter(
      route,
      choice("Kind", { name: "kind", value: route.query.kind ?? "" }, { "": "Tokens", sign_in: "Sign-ins" }),
    ),
    instead ??
      (data.tokens.length
        ? [table("Tokens", COLUMNS, data.tokens.map(row)), pager(route, data.next)]
        : emptyState("None in force", "Those that were revoked or have expired are in the ledger.")),
  ],
};

function row(token) {
  const { id, holder, role, held, is_own } = token;
  const action = (text, onclick) => button(text, () => onclick(token), { label: `${text}: ${holder}`, tone: "quiet" });
  return {
    key: id,
    cells: [
      [h("span", holder), h("p.muted", h("code", id))],
      h(
        "div.badges",
        badge(words(role)),
        is_own && badge("Yours", "busy"),
        held && badge("Held since a restore", "warn"),
      ),
      [moment(token.create_time), token.creator && h("p.muted", `by ${token.creator}`)],
      token.expire_time ? moment(token.expire_time) : "Never",
      // An operator may revoke only what admits nodes.
      may("CreateToken") && h("div.actions", held && action("Confirm", confirmToken), action("Revoke", revokeToken)),
    ],
  };
}
