"""What every request passes before its handler, and what every answer carries."""

import json

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from rackwise import PermissionDeniedError, RackwiseError
from rackwise.addresses import is_loopback
from rackwise.facts.tokens import without_tokens

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as HTML, so a name can only ever be text.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "rackwise",
}
_STATUS_OF = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "FAILED_PRECONDITION": 409,
    "RESOURCE_EXHAUSTED": 409,
    "UNIMPLEMENTED": 501,
    "UNAVAILABLE": 503,
    "DEADLINE_EXCEEDED": 504,
}
# The SDK calls these unauthenticated, but the fault is between the console and the server, and not the user's.
_STATUS_OF_REASON = {"SERVER_NOT_TRUSTED": 502, "SERVER_WITHOUT_TLS": 502, "CALLER_LIMIT": 429, "TOO_LARGE": 413}
# These refusals name no field, and yet each is about one that forms have.
_FIELDS_OF_REASON = {"UNKNOWN_TENANT": ["tenant"], "MODEL_MISMATCH": ["model", "models"]}
# The API's own message names a call, which means nothing on a page.
_MESSAGE_OF_REASON = {"ROLE_FORBIDS": "this needs another role than the one that you are signed in with"}


def guard(*, has_tls: bool) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            _check_sender(request, has_tls=has_tls)
            return await handler(request)
        except RackwiseError as error:
            fields = error.metadata.get("fields", error.metadata.get("field", "")).splitlines()
            content = {
                "message": _MESSAGE_OF_REASON.get(error.reason) or without_tokens(error.message),
                "reason": error.reason,
                "fields": fields or _FIELDS_OF_REASON.get(error.reason, []),
            }
            return web.Response(status=status_of(error), text=json.dumps(content), content_type="application/json")

    return guarded


def status_of(error: RackwiseError) -> int:
    return _STATUS_OF_REASON.get(error.reason) or _STATUS_OF.get(error.code, 500)


async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def _check_sender(request: web.Request, *, has_tls: bool) -> None:
    host, origin = request.headers.get("Host", "").lower(), request.headers.get("Origin")
    # Without TLS, nothing else tells this console from a site whose name has been pointed at 127.0.0.1.
    if not (has_tls or is_loopback(host) or is_loopback(f"{host}:80")):
        raise PermissionDeniedError("open this console as localhost, 127.0.0.1 or [::1]", reason="BAD_HOST")
    is_reading = request.method in ("GET", "HEAD")
    if origin != f"{'https' if has_tls else 'http'}://{host}" and not (origin is None and is_reading):
        raise PermissionDeniedError("the request does not come from this console's own page", reason="BAD_ORIGIN")
