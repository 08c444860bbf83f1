"""The HTTP interface between the page and the console. It is not a public API: programs use gRPC."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from rackwise import DeadlineExceededError, InvalidArgumentError, NotFoundError, RackwiseError
from rackwise_console import limits
from rackwise_console.actions import ACTIONS
from rackwise_console.assets import Assets, unless_unchanged
from rackwise_console.guards import add_headers, guard, status_of
from rackwise_console.plain import Json, plain
from rackwise_console.rates import Pace, Rate
from rackwise_console.sessions import Session, Sessions
from rackwise_console.settings import ConsoleSettings
from rackwise_console.views import VIEWS

log = logging.getLogger(__name__)
# A malformed request is answered, and is no fault here. Logging it would let anyone fill the disk.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

T = TypeVar("T")
_TIDY_SECONDS = 60.0
_STOP_SECONDS = 1.0
_RETURN_PATH = "/signed-in"


@asynccontextmanager
async def web_server(settings: ConsoleSettings, port: int, *, has_tls: bool) -> AsyncIterator[web.Server]:
    api, assets = _Api(settings, port, has_tls=has_tls), Assets()
    app = web.Application(middlewares=[guard(has_tls=has_tls)], client_max_size=limits.MAX_BODY_BYTES)
    app.on_response_prepare.append(add_headers)
    app.add_routes(
        [
            web.get("/", assets.serve),
            web.get(_RETURN_PATH, assets.serve),
            web.get("/static/{name:.+}", assets.serve),
            web.get("/api/console", api.describe),
            web.post("/api/flows", api.begin_flow),
            web.post("/api/session", api.sign_in),
            web.get("/api/session", api.signed_in(api.who)),
            web.delete("/api/session", api.signed_in(api.sign_out)),
            web.get("/api/views/{name}", api.signed_in(api.view)),
            web.post("/api/actions/{name}", api.signed_in(api.act)),
        ]
    )
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=log,
        auto_decompress=False,
        keepalive_timeout=limits.IDLE_CONNECTION_SECONDS,
        shutdown_timeout=_STOP_SECONDS,
    )
    await runner.setup()
    tidying = asyncio.create_task(_keep_tidy(api.sessions))
    try:
        assert runner.server is not None
        yield runner.server
    finally:
        tidying.cancel()
        await runner.cleanup()
        await api.sessions.close()


class _Api:
    def __init__(self, settings: ConsoleSettings, port: int, *, has_tls: bool) -> None:
        clock = time.monotonic
        self.sessions, self._pace = Sessions(settings, clock), Pace(clock)
        self._sign_ins = Rate(limits.SIGN_INS_PER_SECOND, limits.SIGN_IN_BURST, "sign-ins", clock)
        self._requests = Rate(limits.REQUESTS_PER_SECOND, limits.REQUEST_BURST, "requests", clock)
        self._insecure, self._has_tls = settings.insecure, has_tls
        # A browser keeps one cookie of a name for all the ports of a host, and a host can have several consoles.
        self._cookie = f"{'__Host-' if has_tls else ''}rackwise-{port}"
        self._provider, self._provider_at, self._asking = "", float("-inf"), asyncio.Lock()

    def signed_in(self, handler: Callable[[web.Request, Session], Awaitable[web.Response]]) -> Handler:
        async def handle(request: web.Request) -> web.Response:
            session = self.sessions.find(request.cookies.get(self._cookie, ""), request.headers.get("X-CSRF-Token", ""))
            self._requests.take(session.credential.holder)
            try:
                return await handler(request, session)
            except RackwiseError as error:
                if status_of(error) == web.HTTPUnauthorized.status_code:  # Its token was revoked, or has expired.
                    await self.sessions.end(session)
                raise

        return handle

    async def describe(self, _request: web.Request) -> web.Response:
        provider = "" if self._insecure else await self._provider_host()
        return web.json_response({"insecure": self._insecure, "provider": provider})

    async def begin_flow(self, request: web.Request) -> web.Response:
        self._sign_ins.take(request.remote or "")
        # The guard has held the Origin to this console's own, and the provider takes only a registered one.
        begun = await self.sessions.anonymous().begin_sign_in(redirect_uri=request.headers["Origin"] + _RETURN_PATH)
        return web.json_response({"flow": begun.flow_id, "url": begun.url})

    async def sign_in(self, request: web.Request) -> web.Response:
        self._sign_ins.take(request.remote or "")
        if "flow" in (body := await _body(request)):
            texts = (str(body.get(name, "")) for name in ("flow", "query", "tenant", "role"))
            session = await self.sessions.finish_flow(*(text.encode(errors="replace").decode() for text in texts))
        else:
            session = await self.sessions.begin(str(body.get("token", "")))
        if not isinstance(session, Session):
            return web.json_response({"choices": [plain(each) for each in session]})
        response = web.json_response({"csrf": session.csrf, "user": _user(session)})
        response.set_cookie(self._cookie, session.id, httponly=True, samesite="Strict", secure=self._has_tls)
        return response

    async def who(self, _request: web.Request, session: Session) -> web.Response:
        return web.json_response({"user": _user(session)})

    async def sign_out(self, _request: web.Request, session: Session) -> web.Response:
        await self.sessions.end(session)
        response = web.json_response({})
        response.del_cookie(self._cookie, httponly=True, samesite="Strict", secure=self._has_tls)
        return response

    async def view(self, request: web.Request, session: Session) -> web.Response:
        began = time.monotonic()
        content = await _named(VIEWS, request)(session, request.query)
        response = unless_unchanged(request, json.dumps(content, separators=(",", ":")).encode(), "application/json")
        response.headers["X-Refresh-Seconds"] = f"{self._pace.pause_after(time.monotonic() - began):.2f}"
        return response

    async def act(self, request: web.Request, session: Session) -> web.Response:
        return web.json_response(await _named(ACTIONS, request)(session.client, await _body(request)))

    async def _provider_host(self) -> str:
        """Anyone can ask, so the answer is shared. While attestation is down, the last one stands."""
        async with self._asking:
            if time.monotonic() - self._provider_at > limits.OPTIONS_KEPT_SECONDS:
                with suppress(RackwiseError, TimeoutError):
                    async with asyncio.timeout(limits.OPTIONS_SECONDS):
                        self._provider = urlsplit((await self.sessions.anonymous().get_sign_in_options()).issuer).netloc
                self._provider_at = time.monotonic()
        return self._provider


def _named(handlers: Mapping[str, T], request: web.Request) -> T:
    if (handler := handlers.get(request.match_info["name"])) is None:
        raise NotFoundError("the console has no such view or action: reload the page")
    return handler


def _user(session: Session) -> Json:
    return plain(session.credential, "holder", "role", "tenant", "kind") | {"calls": sorted(session.calls)}


async def _body(request: web.Request) -> Json:
    if request.content_type != "application/json":
        raise InvalidArgumentError("the body must be application/json")
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            content = json.loads(await request.read())
    except web.HTTPRequestEntityTooLarge:
        raise InvalidArgumentError(f"the body has over {limits.MAX_BODY_BYTES} bytes", reason="TOO_LARGE") from None
    except (TimeoutError, ConnectionError):
        raise DeadlineExceededError("the body did not arrive in time") from None
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise InvalidArgumentError("the body must be a JSON object")
    return content


async def _keep_tidy(sessions: Sessions) -> None:
    """So that a token does not stay in memory after its session."""
    while True:
        await asyncio.sleep(_TIDY_SECONDS)
        await sessions.tidy()
