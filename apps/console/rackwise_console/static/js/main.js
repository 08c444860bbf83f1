// Starts the console, and moves between the sign-in page and the views.

import { CSRF_KEY, Failure, sentence, viewPath } from "./api.js";
import { closeDialogs } from "./dialogs/dialog.js";
import { draw, h } from "./dom.js";
import { frame } from "./frame.js";
import { follow, unfollow } from "./live.js";
import { clearNotices } from "./notices.js";
import { emptyState } from "./parts/blocks.js";
import { inOwnWords } from "./parts/problems.js";
import { finish, takeReturn } from "./provider.js";
import { currentRoute, remember } from "./route.js";
import { resume, session, signOut } from "./session.js";
import { choicePage, signInPage } from "./sign_in.js";
import { viewFor } from "./views/index.js";

const RETRY_MS = 2000;
const app = document.getElementById("app");
let returned = takeReturn();
let retry, shownPlace;

async function start() {
  leave();
  try {
    await resume();
  } catch (failure) {
    draw(app, h("main.alone", emptyState("Cannot reach Rackwise", `${failure.message} Trying again…`)));
    retry = setTimeout(start, RETRY_MS);
    return;
  }
  if (returned) await finishSignIn();
  else if (session.user) showRoute();
  else askToSignIn();
}

async function finishSignIn() {
  const answer = returned;
  returned = session.user = null;
  try {
    const choices = await finish(answer);
    if (!choices.length) return showRoute();
    draw(app, choicePage(answer, choices, showRoute, start));
    app.querySelector("select").focus();
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    askToSignIn(failure.message);
  }
}

function leave() {
  clearTimeout(retry);
  unfollow();
  clearNotices();
  session.user = shownPlace = null;
  closeDialogs();
}

function askToSignIn(why = "") {
  leave();
  document.title = "Sign in · Rackwise";
  draw(app, signInPage(why, showRoute));
  app.querySelector("button, input").focus();
}

function sessionEnded(failure) {
  if (session.insecure) {
    leave();
    retry = setTimeout(start, RETRY_MS / 4);
  } else {
    const hadToken = failure.reason === "BAD_CREDENTIAL" && session.user?.kind !== "sign_in";
    askToSignIn(hadToken ? "Your token was revoked, or has expired." : "Your session has ended.");
  }
}

function showRoute() {
  if (!session.user) return;
  const route = currentRoute();
  const view = viewFor(route);
  remember(route);
  closeDialogs();
  const place = `${route.section}/${route.name}`;
  const onSignOut = () => signOut().then(() => askToSignIn());

  function show({ data, failure }) {
    if (failure?.endsSession) return sessionEnded(failure);
    const instead = data ? null : withoutData(failure);
    draw(
      app,
      frame({ section: view.under ?? route.section, place, failure, onSignOut }, view.render({ route, data, instead })),
    );
  }

  document.title = `${view.title(route)} · Rackwise`;
  show({});
  if (shownPlace && shownPlace !== place) {
    scrollTo(0, 0);
    app.querySelector("main").focus({ preventScroll: true });
  }
  shownPlace = place;
  if (view.source) follow(viewPath(view.source, { ...route.query, name: route.name }), show, view.isSlow);
  else unfollow();
}

function withoutData(failure) {
  if (!failure) return h("p.loading", "Loading…");
  if (failure.isPassing) return emptyState("Waiting for Rackwise", "This page fills in as soon as it answers.");
  const title = { 403: "Your role may not see this", 404: "Not found" }[failure.status] ?? "Nothing to show";
  const filters = app.querySelector("form[role=search]");
  const text = filters ? sentence(inOwnWords(filters, failure)) : failure.message;
  return h("div", { role: "alert" }, emptyState(title, text));
}

addEventListener("hashchange", showRoute);
// Another tab has signed in or out.
addEventListener("storage", (event) => event.key === CSRF_KEY && start());
start();
