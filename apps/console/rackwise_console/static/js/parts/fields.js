// Forms, and the controls in them.

import { act, Failure } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { refresh } from "../live.js";

const TYPING_PAUSE_MS = 400;
const timers = new WeakMap();

/** `label` says what it acts on, where the text alone does not. */
export function button(text, onclick, { label, tone } = {}) {
  return h("button", { type: "button", onclick, class: tone, "aria-label": label }, text);
}

export function field(label, props, hint) {
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...props });
  return h("div.field", h("label", h("span", label), input), hint && h("p.hint", hint));
}

/** Takes an amount as the command line does, and shows how it was understood. `words` may be typed in its place. */
export function amountField(label, kind, { words = [], ...props }, hint) {
  const marks = { "data-amount": kind, "data-label": label, "data-words": words.join(" "), oninput: showSoon };
  const input = h("input", { autocomplete: "off", spellcheck: "false", ...marks, ...props });
  const understood = slot("understood", { class: "hint", "aria-live": "polite" });
  return h("div.field", h("label", h("span", label), input), understood, hint && h("p.hint", hint));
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
  const holdsOne = ({ value, dataset }) => value.trim() && !dataset.words.split(" ").includes(value.trim().toLowerCase());
  const filled = inputs.filter(holdsOne);
  const asked = Object.fromEntries(filled.map(({ name, value, dataset }) => [name, { kind: dataset.amount, text: value }]));
  const found = filled.length ? await act("read-amounts", asked) : {};
  for (const input of filled.filter(({ name, value }) => value === asked[name].text)) {
    const { shown, problem } = found[input.name];
    draw(understoodOf(input), problem ? `This ${problem}.` : `= ${shown}`);
  }
  const wrong = filled.find(({ name }) => found[name].problem);
  if (wrong) throw new Failure(`${wrong.dataset.label} ${found[wrong.name].problem}`, 400);
  return found;
}

/** `options` maps each value to its text. */
export function choice(label, { value, ...props }, options, hint) {
  const option = ([each, text]) => h("option", { value: each, selected: each === value }, text);
  const select = h("select", { "aria-label": label, ...props }, Object.entries(options).map(option));
  return h("div.field", h("label", h("span", label), select), hint && h("p.hint", hint));
}

export const tick = (label, props) => h("label.tick", h("input", { type: "checkbox", ...props }), h("span", label));

/**
 * `submit(values, element)` may be async, and its failure is shown in the form, which keeps what was typed.
 * An amount's value is `{value, shown}`, with the number in the API's unit; or else its text, which is empty or a word.
 */
export function form({ submit, ...props }, ...children) {
  async function onsubmit(event) {
    event.preventDefault();
    const element = event.currentTarget;
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    draw(slotIn(element, "problem"));
    try {
      const texts = Object.fromEntries([...new FormData(element)].map(([name, text]) => [name, text.trim()]));
      const shown = [...element.querySelectorAll("[data-amount]")].filter(isOffered);
      // The browser lets spaces pass for a required field.
      const blank = shown.find(({ required, name }) => required && !texts[name]);
      if (blank) throw new Failure(`${blank.dataset.label} is empty`, 400);
      await submit({ ...texts, ...(await readAmounts(shown)) }, element);
    } catch (failure) {
      if (!(failure instanceof Failure)) throw failure;
      draw(slotIn(element, "problem"), h("p.note.bad", failure.message));
      if (failure.endsSession) refresh();
    } finally {
      element.ariaBusy = "false";
    }
  }

  return h("form", { onsubmit, ...props }, children.slice(0, -1), slot("problem", { role: "alert" }), children.at(-1));
}

// A field in a closed <details> still counts. One that the style sheet hides does not.
const isOffered = (input) => input.closest("details") || input.checkVisibility();

/** A form whose fields are kept in the address, which `linkOf(values)` gives. */
export function filterForm(linkOf, ...children) {
  function submit(values, element) {
    location.hash = linkOf(values);
    // From here on the fields follow the address again, as when the user goes back.
    for (const input of element.querySelectorAll("input")) input.defaultValue = input.value;
    element.reset();
  }

  return form({ submit, role: "search" }, ...children);
}

export const reasonField = () => field("Reason", { name: "reason" }, "Tenants see it in refusals and evictions.");
export const graceField = () =>
  amountField("Grace", "duration", { name: "grace" }, "How long jobs have to stop, such as 10m. Empty: each job's own.");
export const graceOf = ({ grace }) => (grace ? `${grace.value}s` : undefined);
