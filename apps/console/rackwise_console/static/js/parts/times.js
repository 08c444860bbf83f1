// A moment as a form takes it: in the browser's time zone.

import { field, wrongField } from "./fields.js";

const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export const timeField = (label, props, hint = "") =>
  field(label, { type: "datetime-local", ...props }, `${hint} In ${ZONE}.`.trim());

/** The field's moment as the API takes it; undefined if it is empty. */
export function timeOf(values, name) {
  if (!values[name]) return undefined;
  const time = new Date(values[name]);
  if (Number.isNaN(time.getTime())) throw wrongField(name, "is not a date");
  // A browser moves such a time on by an hour, and says nothing.
  const onTheClock = new Date(time - time.getTimezoneOffset() * 60_000).toISOString();
  if (!onTheClock.startsWith(values[name])) throw wrongField(name, `does not exist in ${ZONE}, whose clocks skip it`);
  const later = [30, 60].map((minutes) => new Date(time.getTime() + minutes * 60_000));
  if (later.some((each) => new Date(each - each.getTimezoneOffset() * 60_000).toISOString() === onTheClock)) {
    throw wrongField(name, `comes twice in ${ZONE}, whose clocks go back then; choose another time`);
  }
  return time.toISOString();
}
