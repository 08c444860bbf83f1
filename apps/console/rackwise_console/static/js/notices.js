// Tells the user what an action did, and refreshes the view to show it.

import { sentence } from "./api.js";
import { draw, h } from "./dom.js";
import { refresh } from "./live.js";

const SHOWN_MS = 6000;
const MOST = 3;
const UNENFORCED = "It is stored, but the scheduler has not confirmed it yet.";
let notices = [];
let count = 0;

/** `answer` is the action's, whose warnings stay until they are dismissed. */
export function announce(text, answer) {
  const warnings = [...(answer?.warnings ?? []).map(sentence), ...(answer?.enforced === false ? [UNENFORCED] : [])];
  const notice = { key: ++count, text, warnings };
  show([...notices, notice].slice(-MOST));
  if (!warnings.length) setTimeout(() => dismiss(notice), SHOWN_MS);
  return refresh();
}

export const clearNotices = () => show([]);
const dismiss = (notice) => show(notices.filter((each) => each !== notice));

function show(current) {
  notices = current;
  const item = (notice) =>
    h(
      "div.notice",
      { key: notice.key, class: notice.warnings.length > 0 && "warn" },
      h(
        "div",
        h("strong", notice.text),
        notice.warnings.map((warning) => h("p", warning)),
      ),
      h("button.icon", { "aria-label": "Dismiss", onclick: () => dismiss(notice) }, "×"),
    );
  draw(document.getElementById("notices"), notices.map(item));
}
