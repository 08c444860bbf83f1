// Numbers, times and the API's words, as people read them.

export const UNKNOWN = "–";

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const PRECISE = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const MONEY = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

export const number = (amount = 0) => NUMBER.format(amount);
export const gpus = (milli = 0) => PRECISE.format(milli / 1000);
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const money = (amount) => MONEY.format(amount);
export const moment = (seconds) => (seconds ? MOMENT.format(seconds * 1000) : UNKNOWN);

export function watts(amount) {
  if (amount === undefined) return UNKNOWN;
  if (amount >= 1e6) return `${PRECISE.format(Math.round(amount / 1e4) / 100)} MW`;
  return amount >= 1000 ? `${number(amount / 1000)} kW` : `${amount} W`;
}

/** With every digit, so that it can be typed back in. */
export const exactWatts = (amount) => (amount < 1000 ? `${amount} W` : `${amount / 1000} kW`);

export const isLater = (seconds) => seconds * 1000 > Date.now();

/** Follows a clause, as " until 5 Jan 2027, 18:00" does. A start that has passed is left out. */
export const period = ({ start_time: start, end_time: end }) =>
  (isLater(start) ? ` from ${moment(start)}` : "") + (end ? ` until ${moment(end)}` : "");

export function mib(amount) {
  if (amount === undefined) return UNKNOWN;
  if (amount >= 2 ** 20) return `${number(amount / 2 ** 20)} TiB`;
  return amount >= 1024 ? `${number(amount / 1024)} GiB` : `${amount} MiB`;
}

export function span(seconds) {
  const [unit, size] = SPANS.find(([, length]) => seconds >= length) ?? ["s", 1];
  return `${number(seconds / size)} ${unit}`;
}

/** "a, b and 3 more", where `total` counts those that are not named too. */
export function named(names, total = names.length, most = 10) {
  const shown = names.slice(0, most);
  return new Intl.ListFormat("en-GB").format(
    total > shown.length ? [...shown, `${number(total - shown.length)} more`] : shown,
  );
}

/** "GPUS_IN_USE" is "GPUs in use". */
export function words(name = "") {
  const text = name.toLowerCase().replaceAll("_", " ");
  const spelled = text.replace(/\b(gpu|cpu|mig|mps|pdu)(s?)\b/g, (_, short, plural) => short.toUpperCase() + plural);
  return spelled.charAt(0).toUpperCase() + spelled.slice(1);
}

/** "rack:fra/a/1/r01" has the level "rack", and the leaf "r01". */
export function domainParts(name) {
  const [level, path] = name.split(/:(.*)/s);
  return { level, path: path.split("/"), leaf: path.split("/").at(-1) };
}

/** The innermost domain that a node stands in; undefined if it has no location. */
export const placeOf = (node) => node.domains.findLast((each) => !each.startsWith("pdu:"));

export function domainTitle(name) {
  const { level, leaf } = domainParts(name);
  return `${words(level)} ${leaf}`;
}

/** A grant's part of its card; empty for a whole one. */
export function share({ mode, mig_profile, compute_milli, time_slice_ms, optimization }) {
  if (optimization) return `virtual, ${number(compute_milli / 10)}%`;
  if (mode === "mig") return `MIG ${mig_profile ?? ""}`.trim();
  if (mode === "time_slice") return `${time_slice_ms} ms slice`;
  if (mode === "mps") return compute_milli ? `MPS ${number(compute_milli / 10)}%` : "MPS";
  return "";
}
