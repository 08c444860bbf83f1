// A modal form. It stands outside the view, so a refresh never touches it.

import { Failure } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { announce } from "../notices.js";
import { button, changedIn, form, valuesOf } from "../parts/fields.js";

const TYPING_PAUSE_MS = 300;

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

export function openDialog(title, content) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  dialog.onclose = () => dialog.remove();
  const show = (...children) => draw(dialog, h("h2", title), children);
  show(content({ show, close: () => dialog.close() }));
  dialog.showModal();
  return dialog;
}

export const footer = (close, verb, tone = "primary") =>
  h("div.actions.end", button("Cancel", close), h("button", { class: tone }, verb));

/**
 * `submit(values, element, affected)` gives the action's answer, from which `done(values, answer)` words the notice.
 * `affects(values)` gives `{key, view}`, and whatever else `submit` needs. Its view is shown while the dialog is open.
 * It is asked again on confirming, and nothing is done if its key then differs from the one that was shown.
 */
export function ask({ title, about, fields, verb, tone, affects, submit, done }) {
  let shown, timer;
  let turn = 0;

  const dialog = openDialog(title, ({ close }) => {
    async function run(values, element) {
      const answer = await submit(values, element, affects && (await confirmed(values)));
      close();
      announce(done.call ? done(values, answer) : done, answer);
    }

    const props = { submit: run, oninput: affects && previewSoon };
    const effect = affects && slot("affects", { class: "affects", "aria-live": "polite" });
    return [about && h("p.muted", about), form(props, fields, effect, footer(close, verb, tone))];
  });
  const element = dialog.querySelector("form");

  function show(affected) {
    // A typo hides the view, but the user has still seen it, and need not confirm twice once the typo is mended.
    shown = affected ?? shown;
    draw(slotIn(element, "affects"), affected?.view);
  }

  async function preview() {
    const mine = ++turn;
    // Confirming asks again, and reports whatever goes wrong.
    const affected = await valuesOf(element).then(affects).catch(unlessFailure);
    if (mine === turn) show(affected);
  }

  function previewSoon() {
    clearTimeout(timer);
    timer = setTimeout(preview, TYPING_PAUSE_MS);
  }

  async function confirmed(values) {
    clearTimeout(timer);
    turn++;
    const before = shown;
    show(await affects(values));
    if (!dialog.open) throw new Failure("the dialog was closed");
    if (before ? JSON.stringify(before.key) === JSON.stringify(shown.key) : !shown.view) return shown;
    const what = before ? "what this affects has changed" : "this affects what is shown here";
    throw new Failure(`nothing is done yet, because ${what}. Check it, and confirm again`, 409);
  }

  if (affects) {
    const confirm = element.querySelector(".actions.end").lastChild;
    confirm.disabled = true;
    preview().finally(() => (confirm.disabled = false));
  }
  return dialog;
}

function unlessFailure(error) {
  if (!(error instanceof Failure)) throw error;
}

/**
 * Edits a resource, of which `seen` is what the page showed. `fields(seen)` draws the controls, and
 * `submit(values, changed, seen)` sends those that `changed` names, against `seen`. After a conflict, `reread()` gives
 * the resource again: the controls that were left alone then follow it, and the others say what it now has.
 */
export function edit({ seen, reread, fields, submit, done, verb = "Save", ...rest }) {
  async function save(values, element) {
    const changed = changedIn(element);
    if (!changed.size) return null;
    try {
      return await submit(values, changed, seen);
    } catch (failure) {
      if (failure.isConflict) failure.theirs = follow(await reread(), element, changed);
      throw failure;
    }
  }

  function follow(now, element, changed) {
    const state = (input) => (input.type === "checkbox" ? "checked" : "value");
    const controls = () => [...element.querySelectorAll("[name]")];
    const typed = new Map(controls().map((input) => [input.name, input[state(input)]]));
    draw(slotIn(element, "fields"), fields((seen = now)));
    element.reset();
    const theirs = new Map(controls().map((input) => [input.name, textOf(input)]));
    for (const input of controls()) if (changed.has(input.name)) input[state(input)] = typed.get(input.name);
    return theirs;
  }

  const say = (values, answer) => (answer ? done(values, answer) : "Nothing was changed.");
  const dialog = ask({ ...rest, verb, fields: slot("fields", { class: "stack" }), submit: save, done: say });
  draw(slotIn(dialog, "fields"), fields(seen));
  dialog.querySelector("[name]").focus();
  return dialog;
}

function textOf(input) {
  if (input.type === "checkbox") return input.checked ? "on" : "off";
  return input.selectedOptions?.[0]?.text ?? input.value;
}
