// Who is signed in. What they may do only decides which controls are drawn: the services check every call.

import { CSRF_KEY, send } from "./api.js";

export const session = { user: null, insecure: false, provider: "" };

export const seesFleet = () => !session.user.tenant;
/** Whether the role may make a call, such as "HoldDomain". */
export const may = (call) => session.user.calls.includes(call);

/** Takes up the browser's session, if it has one. An insecure console needs no token for a new one. */
export async function resume() {
  session.user = null;
  Object.assign(session, (await send("GET", "console")).content);
  try {
    if (localStorage.getItem(CSRF_KEY)) session.user = (await send("GET", "session")).content.user;
  } catch (failure) {
    if (!failure.endsSession) throw failure;
  }
  if (!session.user && session.insecure) await signIn("");
}

export async function signIn(token) {
  takeSession((await send("POST", "session", { body: { token } })).content);
}

export function takeSession({ csrf, user }) {
  localStorage.setItem(CSRF_KEY, csrf);
  session.user = user;
}

export async function signOut() {
  await send("DELETE", "session").catch(() => null); // Without the key below, the cookie is of no use anyway.
  localStorage.removeItem(CSRF_KEY);
  session.user = null;
}
