// Adding, changing and removing a price.

import { act, Failure } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { amountField, choice, field, wrongField } from "../parts/fields.js";
import { timeField, timeOf } from "../parts/times.js";
import { ask } from "./dialog.js";

const KINDS = {
  unspecified: "Any use",
  whole: "Whole cards",
  share: "Shares",
  preemptible: "Preemptible use",
  reserved: "Reservations",
  energy: "Energy, by the kWh",
};

export const unitOf = (price) => (price.kind === "energy" ? "kWh" : "GPU-hour");
const startField = () => timeField("From", { name: "start_time" }, "Empty means now.");

function done(_values, { differences: [change] = [], currency }) {
  if (!change) return "That price was already set, so nothing has changed.";
  const price = change.after ?? change.before;
  const from = moment(price.start_time);
  if (!change.after) return `The price that was to begin at ${from} is removed.`;
  return price.amount === "none"
    ? `The price ends at ${from}.`
    : `From ${from}, the price is ${price.amount} ${currency} per ${unitOf(price)}.`;
}

export function setPrice(currency) {
  async function submit(values) {
    const scope = {
      pool: values.pool,
      model: values.model,
      kind: `PRICE_KIND_${values.kind.toUpperCase()}`,
      start_time: timeOf(values, "start_time"),
    };
    const request = { prices: [{ ...scope, amount: values.amount.value }], as_read: [{ ...scope, amount: "none" }] };
    return act("apply-prices", { ...request, currency: currency || values.currency.toUpperCase() }).catch((failure) => {
      throw failure.isConflict ? wrongField("amount", "is already set for this, so change it in its row") : failure;
    });
  }

  ask({
    title: "Add a price",
    fields: h(
      "div.pair",
      choice("For", { name: "kind" }, KINDS),
      amountField(
        "Price",
        "money",
        { name: "amount", required: true, placeholder: "2.10" },
        `${currency ? `In ${currency}, for` : "For"} a GPU-hour or a kWh.`,
      ),
      field("Model", { name: "model", placeholder: "Any" }),
      field("Pool", { name: "pool", placeholder: "Any" }),
      startField(),
      !currency && field("Currency", { name: "currency", required: true, placeholder: "EUR" }, "For every price."),
    ),
    verb: "Add",
    submit,
    done,
  });
}

export function changePrice({ price, scope, as_read }, currency) {
  const { start_time: _, ...seen } = as_read;

  async function submit(values) {
    const next = { ...seen, amount: values.amount.value, start_time: timeOf(values, "start_time") };
    return act("apply-prices", { prices: [next], as_read: [seen] });
  }

  ask({
    title: `Change the price of ${scope}`,
    about: `It is ${price.amount} ${currency} per ${unitOf(price)}. Use before the change keeps that price.`,
    fields: h(
      "div.pair",
      amountField(
        "Price",
        "money",
        { name: "amount", required: true, value: price.amount },
        "none ends it, so that a wider price applies.",
      ),
      startField(),
    ),
    verb: "Save",
    submit,
    done,
  });
}

export function removePrice({ price, scope, as_read }, currency) {
  async function submit() {
    if (price.start_time * 1000 <= Date.now())
      throw new Failure("this price has begun meanwhile, so change it instead", 409);
    return act("apply-prices", { removed_prices: [{ ...as_read, amount: "" }], as_read: [as_read] });
  }

  ask({
    title: `Remove a planned price of ${scope}`,
    about: `From ${moment(price.start_time)} it was to be ${price.amount === "none" ? "none" : `${price.amount} ${currency}`}.`,
    verb: "Remove",
    tone: "danger",
    submit,
    done,
  });
}
