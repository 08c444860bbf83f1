// Links between the pages of a list.

import { h } from "../dom.js";
import { linkTo } from "../route.js";

// The API's tokens only lead forward.
const pageBefore = new Map();

export function pager({ section, name, query }, next) {
  const page = query.page ?? "";
  if (next) pageBefore.set(next, page);
  const link = (text, token) =>
    h(
      "a.button",
      { href: linkTo(name ? `${section}/${encodeURIComponent(name)}` : section, { ...query, page: token }) },
      text,
    );
  return (
    (page || next) &&
    h(
      "nav.pager",
      { "aria-label": "Pages" },
      page && link(pageBefore.has(page) ? "Previous" : "First", pageBefore.get(page)),
      next && link("Next", next),
    )
  );
}
