// The sign-in page, and the choice of a tenant that may follow it.

import { h } from "./dom.js";
import { words } from "./format.js";
import { brand } from "./frame.js";
import { button, choice, field, form } from "./parts/fields.js";
import { finish, leaveForProvider } from "./provider.js";
import { session, signIn } from "./session.js";

const card = (title, ...children) => h("main.alone", h("div.card.sign-in", brand(), h("h1", title), children));

export function signInPage(why, onSignedIn) {
  async function submit({ token }) {
    await signIn(token);
    onSignedIn();
  }

  return card(
    "Sign in",
    why && h("p.note.warn", { role: "alert" }, why),
    session.provider && [
      form({ submit: leaveForProvider }, h("button.primary", `Sign in at ${session.provider}`)),
      h("p.hint", "Or with a token:"),
    ],
    form(
      { submit },
      field("Token", { name: "token", type: "password", required: true, placeholder: "rw_…" }),
      h("button", { class: !session.provider && "primary" }, "Sign in"),
    ),
    h(
      "p.hint",
      ["The first admin's token is ", h("code", "admin.token"), " in the server's state folder. "],
      ["An admin makes others with ", h("code", "rackwise identity token"), "."],
    ),
  );
}

export function choicePage(returned, choices, onSignedIn, onCancel) {
  async function submit({ as }) {
    await finish(returned, choices[as]);
    onSignedIn();
  }

  const text = ({ tenant, role }) => `${tenant ?? "The whole fleet"} (${words(role)})`;
  // The least that the person may be comes first, so that pressing Enter does not make an admin.
  const value = String(choices.findIndex(({ tenant }) => tenant));
  return card(
    "Choose a tenant",
    form(
      { submit },
      choice("Sign in to", { name: "as", value }, Object.fromEntries(choices.map(text).entries())),
      h("button.primary", "Continue"),
    ),
    button("Cancel", onCancel),
  );
}
