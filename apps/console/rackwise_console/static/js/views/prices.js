// The prices: those in force, those to come and, if asked for, those that have ended.

import { changePrice, removePrice, setPrice, unitOf } from "../dialogs/prices.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { badge, emptyState, table } from "../parts/blocks.js";
import { button, tick } from "../parts/fields.js";
import { pager } from "../parts/pager.js";
import { tenantFilter, tenantHeading } from "../parts/tenant_frame.js";
import { may } from "../session.js";

export const prices = {
  title: () => "Prices",
  source: "prices",
  under: "tenants",
  render: ({ route, data, instead }) => [
    tenantHeading(
      route,
      "Prices",
      "Of the prices that match some use, the one that names its pool wins, then its model, and then its kind.",
      data && may("ApplyPrices") && button("Add a price", () => setPrice(data.currency), { tone: "primary" }),
    ),
    tenantFilter(route, tick("Ended ones too", { name: "past", checked: Boolean(route.query.past) })),
    instead ??
      (data.prices.length
        ? [
            table(
              "Prices",
              ["For", "Price", "State", "From", "Until", ""],
              data.prices.map((each) => row(each, data.currency)),
            ),
            pager(route, data.next),
          ]
        : emptyState("No prices", "Use is metered all the same, and has no cost.")),
  ],
};

function row(status, currency) {
  const { price, scope, end_time, state } = status;
  const action = (text, onclick) =>
    button(text, () => onclick(status, currency), { label: `${text}: ${scope}`, tone: "quiet" });
  return {
    key: `${scope} ${price.start_time}`,
    cells: [
      scope.charAt(0).toUpperCase() + scope.slice(1),
      price.amount === "none" ? "None: a wider price applies" : `${price.amount} ${currency} per ${unitOf(price)}`,
      { in_force: badge("In force", "good"), planned: badge("Planned", "busy"), ended: badge("Ended") }[state],
      moment(price.start_time),
      moment(end_time),
      may("ApplyPrices") &&
        h(
          "div.actions",
          state === "in_force" && action("Change", changePrice),
          state === "planned" && action("Remove", removePrice),
        ),
    ],
  };
}
