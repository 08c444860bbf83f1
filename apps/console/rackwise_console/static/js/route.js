// Addresses within the console: `#/nodes?domain=rack:r01` is a list, and `#/nodes/r01-n1` one of its items.

export function currentRoute() {
  const [path, search = ""] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [section, name = ""] = path.split("/");
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { section: section || "floor", name: decodeURIComponent(name), query };
  } catch {
    return { section, name, query };
  }
}

export function linkTo(section, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${section}${search && "?"}${search}`;
}

export const itemLink = (section, name) => `#/${section}/${encodeURIComponent(name)}`;

const lastQuery = new Map();

/** The list as it was last left, with its filter and its page. */
export const backTo = (section) => linkTo(section, lastQuery.get(section));

export function remember({ section, name, query }) {
  if (!name) lastQuery.set(section, query);
}
