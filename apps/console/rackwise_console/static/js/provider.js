// Signing in through the identity provider: there, and back to /signed-in.

import { Failure, send } from "./api.js";
import { takeSession } from "./session.js";

// Only this tab can read it, so nobody can finish their own sign-in in another's browser.
const FLOW_KEY = "rackwise-flow";

export async function leaveForProvider() {
  const { content } = await send("POST", "flows", { body: {} });
  sessionStorage.setItem(FLOW_KEY, JSON.stringify({ flow: content.flow, hash: location.hash }));
  location.assign(content.url);
}

/** What the provider has sent the browser back with, or null. It leaves the address bar and the history at once. */
export function takeReturn() {
  if (!location.pathname.endsWith("/signed-in")) return null;
  const { flow = "", hash = "" } = JSON.parse(sessionStorage.getItem(FLOW_KEY)) ?? {};
  const query = location.search;
  sessionStorage.removeItem(FLOW_KEY);
  history.replaceState(null, "", `./${hash}`);
  return { flow, query };
}

/** Gives the tenants and roles to choose from, or none once the person is signed in. */
export async function finish(returned, choice = {}) {
  if (!returned.flow) throw new Failure("this sign-in was not started in this tab: start again", 400);
  const { content } = await send("POST", "session", { body: { ...returned, ...choice } });
  if (!content.choices) takeSession(content);
  return content.choices ?? [];
}
