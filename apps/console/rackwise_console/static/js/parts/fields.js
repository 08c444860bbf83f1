// Forms, and the controls in them.

import { act, Failure } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { endSession } from "../live.js";
import { clearProblems, showProblem } from "./problems.js";

const TYPING_PAUSE_MS = 400;
const timers = new WeakMap();

/** `label` says what it acts on, where the text alone does not. */
export function button(text, onclick, { label, tone } = {}) {
  return h("button", { type: "button", onclick, class: tone, "aria-label": label }, text);
}

// `api` names the request's fields that the control fills, where they differ from its `name`.
function control(tag, label, { api, ...props }, ...children) {
  const marks = { "data-label": label, "data-api": api };
  return h(tag, { autocomplete: "off", spellcheck: "false", ...marks, ...props }, children);
}

function labelled(label, input, hint, understood) {
  const problem = slot("field-problem", { class: "problem", role: "alert" });
  return h("div.field", h("label", h("span", label), input), understood, problem, hint && h("p.hint", hint));
}

export const field = (label, props, hint) => labelled(label, control("input", label, props), hint);

export const linesField = (label, { value, ...props }, hint) =>
  labelled(label, control("textarea", label, { rows: 3, "aria-label": label, ...props }, value), hint);

/** Takes an amount as the command line does, and shows how it was understood. `words` may be typed in its place. */
export function amountField(label, kind, { words = [], ...props }, hint) {
  const marks = { "data-amount": kind, "data-words": words.join(" "), oninput: showSoon };
  const understood = slot("understood", { class: "hint", "aria-live": "polite" });
  return labelled(label, control("input", label, { ...marks, ...props }), hint, understood);
}

function showSoon({ target: input }) {
  draw(understoodOf(input));
  clearTimeout(timers.get(input));
  // Submitting reads it again, and reports whatever goes wrong.
  const show = () => readAmounts([input]).catch(() => {});
  timers.set(input, setTimeout(show, TYPING_PAUSE_MS));
}

const understoodOf = (input) => slotIn(input.closest(".field"), "understood");

/** Gives `{value, shown}` by name, for the fields that hold an amount. */
async function readAmounts(inputs) {
  const holdsOne = ({ value, dataset }) =>
    value.trim() && !dataset.words.split(" ").includes(value.trim().toLowerCase());
  const filled = inputs.filter(holdsOne);
  const asked = Object.fromEntries(
    filled.map(({ name, value, dataset }) => [name, { kind: dataset.amount, text: value }]),
  );
  const found = filled.length ? await act("read-amounts", asked) : {};
  for (const input of filled.filter(({ name, value }) => value === asked[name].text)) {
    const { shown, problem } = found[input.name];
    draw(understoodOf(input), problem ? `This ${problem}.` : `= ${shown}`);
  }
  const wrong = filled.find(({ name }) => found[name].problem);
  if (wrong) throw wrongField(wrong.name, found[wrong.name].problem);
  return found;
}

/** To throw from a form's `submit`. `problem` follows the control's label, as "is empty" does. */
export const wrongField = (name, problem) => new Failure(`${name} ${problem}`, 400, "", [name]);

/** `options` maps each value to its text. */
export function choice(label, { value, ...props }, options, hint) {
  const option = ([each, text]) => h("option", { value: each, selected: each === value }, text);
  return labelled(
    label,
    control("select", label, { "aria-label": label, ...props }, Object.entries(options).map(option)),
    hint,
  );
}

export const tick = (label, props) =>
  h(
    "label.tick",
    control("input", typeof label === "string" && label, { type: "checkbox", ...props }),
    h("span", label),
  );

/** The names of the controls that no longer hold what the form gave them. */
export function changedIn(element) {
  function isChanged(input) {
    if (input.type === "checkbox") return input.checked !== input.defaultChecked;
    if (!input.options) return input.value.trim() !== input.defaultValue.trim();
    return (
      input.selectedIndex !==
      Math.max(
        [...input.options].findIndex((option) => option.defaultSelected),
        0,
      )
    );
  }

  return new Set([...element.querySelectorAll("[name]")].filter(isChanged).map((input) => input.name));
}

/** An amount's value is `{value, shown}`, with the number in the API's unit; or else its text, which is empty or a word. */
export async function valuesOf(element) {
  const texts = Object.fromEntries([...new FormData(element)].map(([name, text]) => [name, text.trim()]));
  return { ...texts, ...(await readAmounts([...element.querySelectorAll("[data-amount]")].filter(isOffered))) };
}

/** `submit(values, element)` may be async. Its failure is shown beside its field, and what was typed is kept. */
export function form({ submit, ...props }, ...children) {
  async function onsubmit(event) {
    event.preventDefault();
    const element = event.currentTarget;
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    clearProblems(element);
    try {
      const required = [...element.querySelectorAll("[required]:enabled")].filter(isOffered);
      const blank = required.find((input) => (input.type === "checkbox" ? !input.checked : !input.value.trim()));
      if (blank) throw wrongField(blank.name, blank.type === "checkbox" ? "must be ticked" : "is empty");
      // The browser gives a date that is half filled in as an empty one.
      const partial = [...element.querySelectorAll("input")].find((input) => input.validity.badInput);
      if (partial) throw wrongField(partial.name, "is not complete");
      await submit(await valuesOf(element), element);
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      showProblem(element, failure);
      if (failure.endsSession) endSession(failure);
    } finally {
      element.ariaBusy = "false";
    }
  }

  const problem = slot("problem", { role: "alert" });
  return h("form", { onsubmit, novalidate: true, ...props }, children.slice(0, -1), problem, children.at(-1));
}

// A field in a closed <details> still counts. One that the style sheet hides does not.
const isOffered = (input) => input.closest("details") || input.checkVisibility();

/** A form whose fields are kept in the address, which `linkOf(values)` gives. */
export function filterForm(linkOf, ...children) {
  function submit(values, element) {
    location.hash = linkOf(values);
    // From here on the fields follow the address again, as when the user goes back.
    for (const input of element.querySelectorAll("input")) {
      if (input.type === "checkbox") input.defaultChecked = input.checked;
      else input.defaultValue = input.value;
    }
    for (const option of element.querySelectorAll("option")) option.defaultSelected = option.selected;
    element.reset();
  }

  return form({ submit, role: "search" }, ...children);
}

export const reasonField = () => field("Reason", { name: "reason" }, "Tenants see it in refusals and evictions.");
export const graceField = () =>
  amountField(
    "Grace",
    "duration",
    { name: "grace" },
    "How long jobs have to stop, such as 10m. Empty: each job's own.",
  );
export const graceOf = ({ grace }) => (grace ? `${grace.value}s` : undefined);
