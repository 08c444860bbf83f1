// A resource's settings as a form: each term is drawn, sent only if it was changed, and named in the notice.
// A term is `{path, label, kind, hint, empty}`, where `path` is its field, with dots, and `empty` says what none means.

import { act } from "../api.js";
import { amountField, choice, field, linesField, tick, wrongField } from "./fields.js";

const exactly = (amount, units) => {
  const [unit, size] = units.find(([, each]) => amount && amount % each === 0) ?? units.at(-1);
  return `${amount / size}${unit}`;
};

// How each kind's value is written, so that it can be typed back.
const TEXTS = {
  count: String,
  money: String,
  text: String,
  gpus: (milli) => String(milli / 1000),
  size: (mib) =>
    exactly(mib, [
      [" TiB", 2 ** 20],
      [" GiB", 1024],
      [" MiB", 1],
    ]),
  power: (watts) =>
    exactly(watts, [
      [" kW", 1000],
      [" W", 1],
    ]),
  milliseconds: (ms) => `${ms} ms`,
  duration: (seconds) =>
    exactly(seconds, [
      ["d", 86400],
      ["h", 3600],
      ["m", 60],
      ["s", 1],
    ]),
  names: (names) => names.join(", "),
  by_model: (of) =>
    Object.entries(of)
      .map(([model, milli]) => `${model} = ${milli / 1000}`)
      .join("\n"),
  tick: () => "yes",
};

const valueAt = (resource, path) => path.split(".").reduce((part, name) => part?.[name], resource);

export function textOf(term, resource) {
  const value = valueAt(resource, term.path);
  return value === undefined ? "" : (term.options?.[value] ?? TEXTS[term.kind](value));
}

export const inWords = (term, resource) => textOf(term, resource).replaceAll("\n", ", ") || (term.empty ?? "none");

export function termField(term, resource = {}) {
  const { path: name, label, kind, hint, options, empty } = term;
  if (options) return choice(label, { name, value: valueAt(resource, name) }, options, hint);
  const props = { name, value: textOf(term, resource), placeholder: empty };
  if (kind === "tick") return tick(label, { name, checked: Boolean(props.value) });
  if (kind === "by_model") return linesField(label, { ...props, rows: 2, placeholder: "H100 = 8" }, hint);
  return ["text", "names"].includes(kind) ? field(label, props, hint) : amountField(label, kind, props, hint);
}

/** The changed terms as the API takes them: `given`, and the paths of the `resets`. */
export async function patchOf(terms, values, changed, before = {}) {
  const patch = { given: {}, resets: [] };
  for (const term of terms.filter(({ path }) => changed.has(path))) {
    const [path, typed] = [term.path.split("."), values[term.path]];
    const put = (value) =>
      (path.slice(0, -1).reduce((part, name) => (part[name] ??= {}), patch.given)[path.at(-1)] = value);
    // The API reads a zero as a field that was not given, and would put its default there.
    if (term.isPositive && typed?.value === 0) throw wrongField(term.path, "is 0, but must be at least 1");
    if (term.kind === "by_model") {
      const [was, now] = [valueAt(before, term.path) ?? {}, await byModel(term.path, typed)];
      patch.resets.push(
        ...Object.keys(was)
          .filter((model) => !now.has(model))
          .map((model) => [...path, model]),
      );
      const differing = [...now].filter(([model, milli]) => was[model] !== milli);
      if (differing.length) put(Object.fromEntries(differing));
    } else if (!typed || typed.value === "none" || (term.zeroIsUnset && typed.value === 0)) patch.resets.push(path);
    else put(wireValue(term, typed));
  }
  return patch;
}

function wireValue({ kind, options, prefix }, typed) {
  if (options) return prefix + typed.toUpperCase();
  if (kind === "tick") return true;
  if (kind === "names") return typed.split(/[\s,]+/).filter(Boolean);
  return kind === "duration" ? `${typed.value}s` : (typed.value ?? typed);
}

async function byModel(name, text) {
  const lines = text.split("\n").filter((line) => line.trim());
  const pairs = lines.map((line) => line.match(/^\s*([^=:]*[^=:\s])\s*[=:]\s*([^=:]*[^=:\s])\s*$/)?.slice(1));
  if (pairs.includes(undefined)) throw wrongField(name, "takes one model on each line, such as H100 = 8");
  if (new Map(pairs).size < pairs.length) throw wrongField(name, "names a model twice");
  const read = await act("read-amounts", { ...pairs.map(([, amount]) => ({ kind: "gpus", text: amount })) });
  const wrong = pairs.findIndex((_, index) => read[index].problem);
  if (wrong >= 0) throw wrongField(name, `for ${pairs[wrong][0]} ${read[wrong].problem}`);
  return new Map(pairs.map(([model], index) => [model, read[index].value]));
}

/** What the server changed, as a sentence. */
export function describeChange(subject, terms, before, after) {
  const changes = terms
    .filter((term) => textOf(term, before) !== textOf(term, after))
    .map((term) => `${term.label} from ${inWords(term, before)} to ${inWords(term, after)}`);
  return changes.length ? `Changed for ${subject}: ${changes.join("; ")}.` : `Nothing has changed for ${subject}.`;
}
