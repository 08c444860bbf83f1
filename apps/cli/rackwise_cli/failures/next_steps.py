"""What to do about an error, as a command. The services' own messages are for every kind of caller."""

from collections.abc import Mapping

from rackwise._sdk.contexts import read_contexts
from rackwise.errors import RackwiseError

_LOGIN = "`rackwise identity login`"
_BY_REASON = {
    "NO_CREDENTIAL": f"Keep a token with {_LOGIN}, or sign in with it. `rackwise identity token` makes a token.",
    "BAD_CREDENTIAL": f"Ask an admin for a new one, from `rackwise identity token`, and keep it with {_LOGIN}.",
    "TOKEN_HELD": "Ask an admin. `rackwise identity list` shows them the held tokens.",
    "TOKEN_EXPIRED": "`rackwise sign-in token` prints a new one. If you use a context, check this host's clock.",
    "SIGN_IN_FAILED": f"Run {_LOGIN} again, or show this to an admin.",
    "NO_MAPPING": "An admin maps a group with `rackwise sign-in map`.",
    "BAD_USER_NAME": "An admin chooses the claim that names people with `rackwise sign-in set --user-claim`.",
    "NO_PROVIDER": "An admin names one with `rackwise sign-in set`. Until then, ask for a token.",
    "NO_DEVICE_FLOW": "Ask an admin to turn it on at the provider, or for a token.",
    "PROVIDER_UNAVAILABLE": "Try again later. Those who are signed in, and tokens, go on working.",
    "SERVER_NOT_TRUSTED": "`rackwise identity login --ca-file ca.pem` keeps the authority for later commands.",
    "SERVER_WITHOUT_TLS": "If it does, call it without a token: unset RACKWISE_TOKEN, or choose another --context.",
    "MODEL_MISMATCH": "`rackwise devices` lists the models.",
    "NODE_NOT_ALLOWED": "`rackwise nodes` lists the nodes that --node can name.",
    "SPENDING_LIMIT": "`rackwise usage` shows what it was spent on.",
    "TIME_LIMIT": "Ask for a shorter --max-duration or --timeout.",
    "NOT_LEADER": "Give all the service's addresses, joined by commas. `rackwise health` shows which one leads.",
}
_BY_CODE = {
    "PERMISSION_DENIED": "`rackwise identity whoami` shows your role. An admin can give you a token with another.",
    "ALREADY_EXISTS": "Choose another name, or end what has this one.",
    "UNAVAILABLE": "Try again. `rackwise health` shows which services answer.",
    "DEADLINE_EXCEEDED": "It may still have taken effect, so look before you repeat it.",
    "INTERNAL": "The server's log says more.",
}
_LISTINGS = {
    "node": "nodes",
    "device": "devices",
    "pool": "pools",
    "domain": "facility",
    "job": "allocations --all",
    "submitted job": "jobs --all",
    "reservation": "reservations --all",
    "price": "prices --all",
    "accelerator": "accel",
    "chip": "attest chips",
    "credential": "identity",
    "sign-in": "sign-in",
    "mapping": "sign-in settings",
}


def next_step(error: RackwiseError, context: str) -> str:
    """`context` is the saved one that the command used, if any."""
    if error.reason == "NO_SERVER":
        return _no_server(error.metadata, context)
    if error.code == "RESOURCE_EXHAUSTED":
        return _refused(error)
    if error.metadata.get("missing") == "job or allocation":
        return "`rackwise jobs --all` lists the submitted ones, and `rackwise allocations --all` the others."
    if listing := _LISTINGS.get(error.metadata.get("missing", "")):
        return f"`rackwise {listing}` lists them."
    if error.reason in ("NO_CREDENTIAL", "SERVER_NOT_TRUSTED") and not context:
        return _BY_REASON[error.reason] + _unused_context()
    if error.metadata.get("credential") == "sign-in":
        return f"Sign in again with {_LOGIN}" + f" and --context {context}" * bool(context) + "."
    step = _BY_REASON.get(error.reason) or _BY_CODE.get(error.code, "") * ("`rackwise" not in error.message)
    return step + f" This command used the context {context}." * bool(context and error.code == "UNAUTHENTICATED")


def _no_server(metadata: Mapping[str, str], context: str) -> str:
    if metadata.get("address", "").startswith("unix:"):
        return "Start a node service with `rackwise up` or `rackwise serve node`, or give its --socket or --state."
    if context:
        return f"That is in the context {context}. `rackwise contexts use` chooses another, or --none for this host's."
    if metadata.get("hung_up"):
        return "On the server's own host, --state with its state folder is enough." + _unused_context()
    return "Start one with `rackwise up` or `rackwise demo`, or give its address with --server."


def _unused_context() -> str:
    try:
        name = read_contexts().current
    except RackwiseError:
        return ""
    return f" The current context was not used: if it is for this server, add --context {name}." if name else ""


def _refused(error: RackwiseError) -> str:
    rejections = error.explanation.rejections if error.explanation else ()
    steps = [
        _BY_REASON.get(error.reason, ""),
        "With --wait, it waits for room." * any(each.waiting_could_help for each in rejections),
        "`rackwise explain`, with the job's options, gives each node's reason." * bool(rejections),
    ]
    return " ".join(filter(None, steps)) or "`rackwise tenants` and `rackwise capacity` show what is left."
