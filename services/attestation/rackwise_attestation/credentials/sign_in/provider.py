"""Rackwise as a client of one OpenID provider: its discovery, its keys, and the requests of each flow."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar
from urllib.parse import urlencode

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from joserfc.jwk import KeySet

from rackwise.errors import FailedPreconditionError, RackwiseError
from rackwise.facts.names import clipped, quoted
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1.sign_in_pb2 import IdentityProvider
from rackwise_attestation.credentials.sign_in import id_tokens
from rackwise_attestation.credentials.sign_in.people import Claims, Person, failed, person_of, says_enough
from rackwise_attestation.credentials.sign_in.provider_http import Answer, ProviderHttp, no_answer
from rackwise_attestation.credentials.sign_in.urls import is_on_loopback, url_problem

T = TypeVar("T")

CACHE_SECONDS = 300.0
"""The discovery document and the keys are read again after this long, so a withdrawn key is trusted no longer."""
MAX_TOKEN_CHARS = 16 << 10
_MAX_CODE_CHARS = 2048
_USUAL_SCOPES = ("profile", "email", "groups", "offline_access")
_DEVICE_ENDPOINT = "device_authorization_endpoint"
_REQUIRED_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_PASSING_ERRORS = ("temporarily_unavailable", "server_error")


@dataclass(frozen=True, slots=True)
class Tokens:
    access_token: str = field(repr=False)
    id_token: str = field(repr=False)
    refresh_token: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class DeviceGrant:
    device_code: str = field(repr=False)
    user_code: str
    url: str
    poll_seconds: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Waiting:
    """The person has not yet answered the device flow."""

    slow_down: bool


class _Cached(Generic[T]):
    """A document of the provider's. Callers who need it at the same time share one request, and its failure."""

    def __init__(self, fetch: Callable[[], Awaitable[T]], clock: Clock) -> None:
        self._fetch, self._clock, self._lock = fetch, clock, asyncio.Lock()
        self._value: T | None = None
        self._asked_at = self._failed_at = -math.inf
        self._failure = ""

    async def get(self, max_age_seconds: float = CACHE_SECONDS) -> T:
        now = self._clock.monotonic()
        if self._value is not None and self._asked_at > now - max_age_seconds:
            return self._value
        async with self._lock:
            if self._value is None or self._asked_at <= now - max_age_seconds:
                if self._failed_at > now:
                    raise no_answer(self._failure)
                asked_at = self._clock.monotonic()
                try:
                    self._value, self._asked_at = await self._fetch(), asked_at
                except RackwiseError as error:
                    self._failure, self._failed_at = error.metadata["problem"], self._clock.monotonic()
                    raise
            return self._value


class Provider:
    """Raises UnavailableError where the provider gives no verdict, and UnauthenticatedError where it is against."""

    def __init__(self, settings: IdentityProvider, clock: Clock) -> None:
        """`settings` hold the client secret in the clear."""
        self.settings, self._clock, self._http = settings, clock, ProviderHttp(settings.ca_pem)
        self._discovery, self._keys = _Cached(self._discover, clock), _Cached(self._read_keys, clock)

    async def warnings(self) -> list[str]:
        try:
            discovery = await self._discovery.get()
        except RackwiseError as error:
            return [f"nobody can sign in yet: {error.message}"]
        if _DEVICE_ENDPOINT not in discovery:
            return ["the identity provider has no device flow, so people can sign in only to the console"]
        return []

    async def authorization_url(self, redirect_uri: str, *, state: str, nonce: str, verifier: str) -> str:
        discovery = await self._discovery.get()
        scopes = self._scopes(discovery)
        return prepare_grant_uri(
            discovery["authorization_endpoint"],
            self.settings.client_id,
            "code",
            redirect_uri,
            scopes,
            state,
            nonce=nonce,
            code_challenge=create_s256_code_challenge(verifier),
            code_challenge_method="S256",
            # OpenID Connect Core, section 11: without it, a provider ignores the request for a refresh token.
            prompt="consent" if "offline_access" in scopes else None,
        )

    async def redeem_code(self, code: str, issuer: str | None, redirect_uri: str, verifier: str) -> Tokens:
        """`issuer` is the one that the redirect names, by RFC 9207."""
        is_promised = (await self._discovery.get()).get("authorization_response_iss_parameter_supported") is True
        if issuer != self.settings.issuer and (is_promised or issuer is not None):
            raise failed("the browser came back from another issuer than the identity provider")
        form = {"code": code, "redirect_uri": redirect_uri, "code_verifier": verifier}
        return _tokens(await self._post("token_endpoint", grant_type="authorization_code", **form))

    async def begin_device(self) -> DeviceGrant:
        if _DEVICE_ENDPOINT not in (discovery := await self._discovery.get()):
            raise FailedPreconditionError("the identity provider has no device flow", reason="NO_DEVICE_FLOW")
        content = _granted(await self._post(_DEVICE_ENDPOINT, scope=" ".join(self._scopes(discovery))))
        url = _text(content, "verification_uri_complete") or _text(content, "verification_uri")
        device_code, user_code = (_text(content, name, _MAX_CODE_CHARS) for name in ("device_code", "user_code"))
        if not (device_code and user_code) or self._url_problem(url.replace("#", "")):
            raise no_answer("began the device flow without a code, or without an https page for it")
        poll_seconds = min(max(_seconds(content, "interval", 5), 0.1), 60)
        return DeviceGrant(device_code, user_code, url, poll_seconds, _seconds(content, "expires_in", math.inf))

    async def poll_device(self, device_code: str) -> Tokens | Waiting:
        grant_type = "urn:ietf:params:oauth:grant-type:device_code"
        answer = await self._post("token_endpoint", grant_type=grant_type, device_code=device_code)
        if (error := answer.content.get("error")) in ("authorization_pending", "slow_down"):
            return Waiting(slow_down=error == "slow_down")
        return _tokens(answer)

    async def refresh(self, refresh_token: str) -> Tokens:
        return _tokens(await self._post("token_endpoint", grant_type="refresh_token", refresh_token=refresh_token))

    async def person(self, tokens: Tokens, *, nonce: str = "", subject: str = "") -> Person:
        """`subject` is given after a refresh, whose answer need not have an ID token."""
        claims: Claims = {"sub": subject}
        if tokens.id_token:
            claims = await self._id_claims(tokens, nonce, subject)
        elif not subject:
            raise failed("the identity provider gave no ID token")
        if not says_enough(claims, self.settings) and (url := (await self._discovery.get()).get("userinfo_endpoint")):
            claims = {**await self._user_info(url, tokens.access_token, claims["sub"]), **claims}
        return person_of(claims, self.settings)

    async def _id_claims(self, tokens: Tokens, nonce: str, subject: str) -> Claims:
        token = id_tokens.decoded(tokens.id_token, await self._keys.get())
        # The provider may have a new key. Only its own answers get here, so nobody else can cause these requests.
        token = token or id_tokens.decoded(tokens.id_token, await self._keys.get(max_age_seconds=0))
        if token is None:
            raise failed("the signature of the ID token is not by any of the identity provider's keys")
        now_seconds = self._clock.now_ns() // NS_PER_SECOND
        return id_tokens.valid_claims(
            token, self.settings, now_seconds, access_token=tokens.access_token, nonce=nonce, subject=subject
        )

    async def _user_info(self, url: str, access_token: str, subject: str) -> Claims:
        answer = await self._http.ask("userinfo_endpoint", url, {"Authorization": f"Bearer {access_token}"})
        if answer.status != 200:
            raise failed(f"the identity provider refused to describe the person, with status {answer.status}")
        if answer.content.get("sub") != subject:
            raise failed("the identity provider's userinfo is about another person")
        return answer.content

    async def _post(self, endpoint: str, **form: str) -> Answer:
        discovery, settings = await self._discovery.get(), self.settings
        methods = _texts(discovery, "token_endpoint_auth_methods_supported")
        method = "client_secret_basic" if settings.client_secret else "none"
        if settings.client_secret and method not in methods and "client_secret_post" in methods:
            method = "client_secret_post"
        if endpoint == _DEVICE_ENDPOINT and method == "client_secret_basic":
            form["client_id"] = settings.client_id  # Some providers look for it only here.
        authentication = ClientAuth(settings.client_id, settings.client_secret, method)
        url, headers, body = authentication.prepare("POST", discovery[endpoint], {}, urlencode(form))
        return await self._http.ask(endpoint, url, headers, body)

    def _scopes(self, discovery: dict[str, Any]) -> list[str]:
        offered = _texts(discovery, "scopes_supported") or ["profile", "email", "offline_access"]
        chosen = self.settings.scopes or [scope for scope in _USUAL_SCOPES if scope in offered]
        return list(dict.fromkeys(["openid", *chosen]))

    async def _discover(self) -> dict[str, Any]:
        issuer = self.settings.issuer
        found = await self._http.read("discovery document", f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if found.get("issuer") != issuer:
            raise no_answer(f"calls itself {clipped(_text(found, 'issuer'), 200)!r}, so set exactly that as the issuer")
        for name in (*_REQUIRED_ENDPOINTS, *(found.keys() & {_DEVICE_ENDPOINT, "userinfo_endpoint"})):
            if problem := self._url_problem(_text(found, name)):
                raise no_answer(f"gives a {name} that {problem}")
        return found

    async def _read_keys(self) -> KeySet:
        keys = id_tokens.key_set(await self._http.read("jwks_uri", (await self._discovery.get())["jwks_uri"]))
        if not keys:
            raise no_answer("publishes no key that Rackwise can read")
        return keys

    def _url_problem(self, url: str) -> str:
        return url_problem(url, allow_loopback=is_on_loopback(self.settings.issuer))


def _granted(answer: Answer) -> dict[str, Any]:
    error = _text(answer.content, "error")
    if answer.status == 200 and not error:
        return answer.content
    # These say nothing about the person, so a wrong secret or a proxy's error page signs nobody out.
    if error == "invalid_client":
        raise no_answer("does not accept Rackwise's client_id and client_secret")
    if not error or error in _PASSING_ERRORS:
        raise no_answer(f"answered with status {answer.status}, and no verdict")
    detail = clipped(_text(answer.content, "error_description"), 200)
    raise failed(f"the identity provider refused with {quoted(error)}" + f": {detail}" * bool(detail))


def _tokens(answer: Answer) -> Tokens:
    content = _granted(answer)
    if not (access_token := _text(content, "access_token", 8 * MAX_TOKEN_CHARS)):
        raise no_answer("answered without an access token")
    return Tokens(access_token, _text(content, "id_token", 8 * MAX_TOKEN_CHARS), _text(content, "refresh_token"))


def _text(content: dict[str, Any], name: str, most_chars: int = MAX_TOKEN_CHARS) -> str:
    value = content.get(name)
    return value if isinstance(value, str) and len(value) <= most_chars and value.isprintable() else ""


def _texts(content: dict[str, Any], name: str) -> list[str]:
    value = content.get(name)
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _seconds(content: dict[str, Any], name: str, otherwise: float) -> float:
    value = content.get(name)
    return value if isinstance(value, int | float) and value > 0 else otherwise
