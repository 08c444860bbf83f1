// Keeps one view fresh, as often as the server allows, while the tab can be seen.

import { Failure, send } from "./api.js";

const RETRY_SECONDS = 2;
const LATE_SECONDS = 4;
const SLOW_SECONDS = 30;

let followed = null;

/** Calls `onChange({data, failure})` whenever either differs. A passing failure keeps the last data. */
export function follow(path, onChange, isSlow) {
  unfollow();
  followed = { path, onChange, isSlow, data: null, failure: null, etag: null, turn: 0 };
  refresh();
}

export function unfollow() {
  clearTimeout(followed?.timer);
  followed = null;
}

/** Only the first call after a session's end is told why, and that may be a call of an action. */
export function endSession(failure) {
  followed?.onChange({ data: null, failure });
}

export async function refresh() {
  const view = followed;
  if (!view) return;
  clearTimeout(view.timer);
  const turn = ++view.turn;
  view.timer = setTimeout(() => isLate(view), (view.isSlow ? SLOW_SECONDS : LATE_SECONDS) * 1000);
  const {
    content,
    headers,
    failure = null,
  } = await send("GET", view.path, { etag: view.etag }).catch((error) => ({
    failure: error,
  }));
  if (view !== followed || turn !== view.turn) return;
  clearTimeout(view.timer);
  const seconds =
    (view.isSlow && headers && SLOW_SECONDS) || Number(headers?.get("X-Refresh-Seconds")) || RETRY_SECONDS;
  view.timer = setTimeout(() => document.hidden || refresh(), seconds * 1000);
  if (!content && failure?.message === view.failure?.message) return;
  view.failure = failure;
  if (content) [view.data, view.etag] = [content, headers.get("ETag")];
  if (failure && !failure.isPassing) view.data = view.etag = null;
  view.onChange(view);
}

// A hung server keeps its connection open, so only the wait shows it.
function isLate(view) {
  view.failure ??= new Failure("Rackwise is not answering");
  view.onChange(view);
}

document.addEventListener("visibilitychange", () => document.hidden || refresh());
