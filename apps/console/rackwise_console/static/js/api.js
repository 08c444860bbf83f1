// Calls to the console's server.

// Unlike the cookie, local storage belongs to this very port, so no other server on the host is sent it.
export const CSRF_KEY = "rackwise-csrf";
const TIMEOUT_MS = 45_000;

/** A name such as research/ana keeps its case at the start. */
export const sentence = (text) =>
  text.replace(/^.(?!\S*\/)/, (first) => first.toUpperCase()) + (/[.?]$/.test(text) ? "" : ".");

export class Failure extends Error {
  /** `fields` are what it is about: paths in the request, or the names of a form's controls. */
  constructor(message, status = 0, reason = "", fields = []) {
    super(sentence(message));
    this.said = message;
    this.fields = fields;
    this.status = status;
    this.reason = reason;
  }

  get endsSession() {
    return this.status === 401 || this.reason === "BAD_CSRF_TOKEN";
  }

  get isConflict() {
    return this.reason === "CHANGED_MEANWHILE";
  }

  /** Trying again may help. */
  get isPassing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** Gives the body, which is null if it still has that `etag`, and the headers. */
export async function send(method, path, { body, etag } = {}) {
  const headers = { "X-CSRF-Token": localStorage.getItem(CSRF_KEY) ?? "" };
  if (body) headers["Content-Type"] = "application/json";
  if (etag) headers["If-None-Match"] = etag;
  let response, content;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    content = response.headers.get("Content-Type")?.includes("json") ? await response.json() : null;
  } catch {
    throw new Failure("the console does not answer");
  }
  if (response.status >= 400) {
    const message = content?.message ?? `the console answered ${response.status}`;
    throw new Failure(message, response.status, content?.reason, content?.fields);
  }
  return { content, headers: response.headers };
}

export const viewPath = (name, query = {}) => `views/${name}?${new URLSearchParams(query)}`;
export const read = async (name, query) => (await send("GET", viewPath(name, query))).content;
export const act = async (name, body) => (await send("POST", `actions/${name}`, { body })).content;
