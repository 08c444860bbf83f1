// "Would this fit?": tries a job against the fleet, and books nothing. The answer follows the form and the fleet.

import { act, Failure } from "../api.js";
import { draw, h, slot, slotIn } from "../dom.js";
import { count, watts, words } from "../format.js";
import { explanation } from "../parts/explanation.js";
import { button, form } from "../parts/fields.js";
import { cardFields, placementFields, textsIn } from "../parts/job_fields.js";
import { capital, granted, nodeLinks } from "../parts/job_text.js";
import { clearProblems, showProblem } from "../parts/problems.js";
import { may } from "../session.js";
import { openDialog } from "./dialog.js";
import { submitJob } from "./job_submit.js";

const TYPING_PAUSE_MS = 400;
const AGAIN_MS = 3000;
const TEXTS = { gpus: "1" };

export function askWhetherItFits() {
  let timer;
  let turn = 0;

  const dialog = openDialog("Would this fit?", ({ close }) => [
    slot("verdict", { class: "job-verdict", role: "status" }),
    form(
      { submit: check, oninput: checkSoon },
      cardFields(TEXTS),
      placementFields(TEXTS),
      slot("reasons", { class: "stack" }),
      h("div.actions.end", button("Close", close), may("Submit") && button("Submit such a job", toSubmit)),
    ),
  ]);
  const element = dialog.querySelector("form");

  function show(verdict, reasons) {
    draw(slotIn(dialog, "verdict"), verdict);
    draw(slotIn(dialog, "reasons"), reasons);
  }

  function checkSoon() {
    turn++;
    clearTimeout(timer);
    draw(slotIn(dialog, "verdict"), h("p.note", "Asking the scheduler…"));
    timer = setTimeout(check, TYPING_PAUSE_MS);
  }

  async function check() {
    clearTimeout(timer);
    if (!dialog.open) return;
    const mine = ++turn;
    const found = await act("would-fit", { texts: textsIn(element) }).catch((failure) => failure);
    if (mine !== turn) return;
    clearProblems(element);
    if (found instanceof Failure) explain(found);
    else if (found instanceof Error) throw found;
    else show(found.reason ? refusal(found) : fit(found), explanation(found.explanation));
    if (!(found instanceof Failure) || found.isPassing) timer = setTimeout(check, AGAIN_MS);
  }

  function explain(failure) {
    const focused = document.activeElement;
    showProblem(element, failure);
    focused.focus();
    const said = element.querySelector('[data-slot$="problem"]:not(:empty)').textContent;
    draw(slotIn(element, "problem"));
    show(h("div.note.warn", h("strong", "It cannot be checked"), h("p", said)));
  }

  function toSubmit() {
    dialog.close();
    submitJob(textsIn(element));
  }

  dialog.classList.add("wide");
  checkSoon();
}

function refusal({ reason, message, explanation: why }) {
  const example = why?.rejections?.find((each) => each.reason === reason) ?? why?.rejections?.[0];
  return h(
    "div.note.bad",
    h("strong", `It does not fit now: ${words(reason)}`),
    h("p", capital(example?.message ?? message)),
  );
}

function fit({ shards, nodes, watts: booked }) {
  const devices = shards[0].devices ?? [];
  const kinds = [...Map.groupBy(devices, granted)].map(([text, alike]) => `${alike.length} × ${text}`);
  return h(
    "div.note.good",
    h("strong", "It fits now"),
    h(
      "p",
      kinds.length ? `${kinds.join(" + ")} on ` : "On ",
      nodes > 1 && "each of ",
      nodeLinks(shards.map((shard) => shard.node)),
      nodes > shards.length && ` and ${count(nodes - shards.length, "other")}`,
      booked ? `, with ${watts(booked)} as its own.` : ".",
    ),
    devices.length > 0 && h("p.muted.brief", [...new Set(devices.map((each) => each.uuid))].join(", ")),
  );
}
