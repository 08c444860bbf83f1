// A real OpenID provider on loopback. A second port lets the tests change its people and its keys, or make it misbehave.

import { createHmac, generateKeyPairSync, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json, text } from "node:stream/consumers";

import Provider from "oidc-provider";

const HOST = "127.0.0.1";
const port = Number(process.argv[2]);
const issuer = `http://${HOST}:${port}`;
const USUAL = { people: {}, redirectUris: [], claimsInIdToken: false, refreshTokens: true, idToken: null, answers: {} };
const state = { ...USUAL };
const requests = {};
const issued = [];

// Outside the provider, which is made anew for a new key.
const stored = new Map();
const adapter = (model) => {
  const findBy = (field) => async (value) =>
    [...stored].find(([key, each]) => key.startsWith(`${model} `) && each[field] === value)?.[1];
  return {
    upsert: async (id, payload) => void stored.set(`${model} ${id}`, payload),
    find: async (id) => stored.get(`${model} ${id}`),
    findByUid: findBy("uid"),
    findByUserCode: findBy("userCode"),
    consume: async (id) => void (stored.get(`${model} ${id}`).consumed = Math.floor(Date.now() / 1000)),
    destroy: async (id) => void stored.delete(`${model} ${id}`),
    revokeByGrantId: async (grantId) => stored.forEach((each, key) => each.grantId === grantId && stored.delete(key)),
  };
};

const newKey = () => ({ kid: randomUUID(), ...generateKeyPairSync("rsa", { modulusLength: 2048 }) });
let key = newKey();
let foreignKey, provider, serve;

// The library's own pages load a font from the internet.
const page = (body) => `<!doctype html><title>Provider</title><link rel="icon" href="data:,">${body}`;

function build() {
  const client = {
    grant_types: ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"],
    redirect_uris: [`http://${HOST}/signed-in`, ...state.redirectUris],
  };
  const lifetimes = ["AccessToken", "DeviceCode", "Grant", "IdToken", "Interaction", "RefreshToken", "Session"];
  provider = new Provider(issuer, {
    adapter,
    clients: [
      { ...client, client_id: "rackwise", client_secret: "hush: 100% + more" },
      { ...client, client_id: "public", token_endpoint_auth_method: "none" },
    ],
    jwks: { keys: [{ ...key.privateKey.export({ format: "jwk" }), kid: key.kid }] },
    cookies: { keys: ["only for tests"] },
    claims: { profile: ["preferred_username"], email: ["email", "email_verified"], groups: ["groups"] },
    conformIdTokenClaims: !state.claimsInIdToken,
    pkce: { required: () => true },
    rotateRefreshToken: true,
    issueRefreshToken: (_ctx, _client, source) => state.refreshTokens && source.scopes.has("offline_access"),
    // Tests move Rackwise's clock on by days, and the tokens must not expire by that.
    ttl: Object.fromEntries(lifetimes.map((name) => [name, 365 * 86400])),
    findAccount: (_ctx, sub) => state.people[sub] && { accountId: sub, claims: () => ({ ...state.people[sub], sub }) },
    renderError: (ctx, out) => void (ctx.body = page(out.error)),
    features: {
      devInteractions: { enabled: false },
      deviceFlow: {
        enabled: true,
        userCodeInputSource: (ctx, form) => void (ctx.body = page(form)),
        userCodeConfirmSource: (ctx, form, _client, _device, code) => {
          ctx.body = page(`<p>${code}</p>${form}<button form="op.deviceConfirmForm">Confirm</button>`);
        },
        successSource: (ctx) => void (ctx.body = page("<h1>Done</h1>")),
      },
    },
  });
  provider.use(async (ctx, next) => {
    await next();
    if (ctx.body?.device_code) ctx.body.interval = 0.1;
    if (ctx.body?.refresh_token) issued.push(ctx.body.refresh_token);
    if (ctx.body?.id_token && state.idToken) ctx.body.id_token = spoiled(ctx.body.id_token, state.idToken);
  });
  serve = provider.callback();
}

/** The same token with other `claims`, or with a `signature` that is foreign, symmetric or none. */
function spoiled(token, { claims, signature, omit }) {
  if (omit) return undefined;
  const [header, payload] = token.split(".", 2).map((part) => JSON.parse(Buffer.from(part, "base64url")));
  const alg = { none: "none", symmetric: "HS256" }[signature] ?? header.alg;
  const encoded = (part) => Buffer.from(JSON.stringify(part)).toString("base64url");
  const signed = `${encoded({ ...header, alg })}.${encoded({ ...payload, ...claims })}`;
  if (signature === "none") return `${signed}.`;
  if (signature === "symmetric") {
    const secret = key.publicKey.export({ type: "spki", format: "pem" });
    return `${signed}.${createHmac("sha256", secret).update(signed).digest("base64url")}`;
  }
  const signer = signature === "foreign" ? (foreignKey ??= newKey()) : key;
  return `${signed}.${sign("sha256", Buffer.from(signed), signer.privateKey).toString("base64url")}`;
}

async function interact(request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") {
    const controls = '<button>Allow</button><button name="deny" value="yes">Deny</button>';
    response.setHeader("Content-Type", "text/html");
    return response.end(page(`<form method="post"><label>Account <input name="account"></label>${controls}</form>`));
  }
  const form = new URLSearchParams(await text(request));
  if (form.has("deny")) return provider.interactionFinished(request, response, { error: "access_denied" });
  const accountId = form.get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const server = createServer((request, response) => {
  const { pathname } = new URL(request.url, issuer);
  requests[pathname] = (requests[pathname] ?? 0) + 1;
  const instead = state.answers[pathname];
  if (instead) return response.writeHead(instead.status, instead.headers).end(instead.body?.repeat(instead.times ?? 1));
  if (!pathname.startsWith("/interaction/")) return serve(request, response);
  return interact(request, response).catch((error) => response.writeHead(500).end(String(error)));
});

const control = createServer(async (request, response) => {
  const { reset, rotate, down, ...changes } = await json(request);
  const built = () => JSON.stringify([key.kid, state.redirectUris, state.claimsInIdToken]);
  const before = built();
  Object.assign(state, reset && USUAL, changes);
  if (rotate) key = newKey();
  if (built() !== before) build();
  if (down && server.listening) {
    server.close().closeAllConnections();
  } else if ((reset || down === false) && !server.listening) {
    await once(server.listen(port, HOST), "listening");
  }
  response.end(JSON.stringify({ requests, issued }));
});

build();
await Promise.all([once(server.listen(port, HOST), "listening"), once(control.listen(0, HOST), "listening")]);
console.log(`ready on ${HOST}:${control.address().port}.`);
