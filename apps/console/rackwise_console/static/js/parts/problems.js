// Puts a refusal beside the field that it is about, in the form's own words.

import { sentence } from "../api.js";
import { draw, h, slotIn } from "../dom.js";
import { words } from "../format.js";

// What the API's messages name: a path such as `pools[0].site`, or a word such as `max_duration`.
const API_NAME = /(?<![\w'"/=.-])[a-z]+(?:_[a-z]+|\[\d+\])(?:\w|\[\d+\]|\.(?=[a-z]))*(?![\w'"/=-])/g;

export function clearProblems(form) {
  for (const each of form.querySelectorAll('[data-slot$="problem"]')) draw(each);
  for (const input of form.querySelectorAll("[aria-invalid]")) input.ariaInvalid = null;
}

export function showProblem(form, failure) {
  const inputs = failure.fields.map((path) => controlFor(form, path)).filter(Boolean);
  if (failure.isConflict) return showConflict(form, new Set(inputs), failure);
  const text = sentence(inOwnWords(form, failure));
  if (!inputs[0] || !showBeside(inputs[0], text)) draw(slotIn(form, "problem"), h("p.note.bad", text));
  inputs[0]?.focus();
}

function showConflict(form, inputs, failure) {
  for (const input of inputs) {
    const theirs = failure.theirs?.get(input.name);
    showBeside(input, `Someone else has changed this${theirs === undefined ? "" : ` to ${theirs || "nothing"}`}.`);
  }
  const next = failure.theirs ? "Confirm again to put yours in its place." : "Open the form again to see their change.";
  const text = `Nothing was saved, because someone else changed this while the form was open. ${next}`;
  draw(slotIn(form, "problem"), h("p.note.warn", text));
}

function showBeside(input, text) {
  const field = input.closest(".field");
  input.closest("details")?.setAttribute("open", "");
  if (!field || !input.checkVisibility()) return false;
  input.ariaInvalid = "true";
  const understood = slotIn(field, "understood");
  if (understood) draw(understood);
  draw(slotIn(field, "field-problem"), text);
  return true;
}

export function inOwnWords(form, { said, fields: [path] }) {
  const labelOf = (name) => controlFor(form, name)?.dataset.label;
  const lastOf = (name) =>
    words(
      name
        .replace(/\[\d+\]/g, "")
        .split(".")
        .at(-1),
    );
  const leads = path && said.startsWith(path);
  // Any other word is left alone, since it may be a name that the user chose.
  const reword = (name) => labelOf(name) ?? (name.includes("[") ? lastOf(name) : name);
  const rest = (leads ? said.slice(path.length) : said).replace(API_NAME, reword);
  return leads ? `${labelOf(path) ?? lastOf(path)}${rest}` : rest;
}

/** The control whose field reaches furthest into the path. */
function controlFor(form, path) {
  const dotted = `.${path.replace(/\[['"]?(.*?)['"]?\]/g, (_, key) => (/^\d+$/.test(key) ? "" : `.${key}`))}.`;
  const matches = [...form.querySelectorAll("[name][data-label]")].flatMap((input) =>
    [input.name, ...(input.dataset.api?.split(" ") ?? [])]
      .filter((name) => dotted.includes(`.${name}.`))
      .map((name) => ({ input, end: dotted.lastIndexOf(`.${name}.`) + name.length, length: name.length })),
  );
  return matches.sort((one, other) => other.end - one.end || other.length - one.length)[0]?.input;
}
