"""Pure rules: what a request makes of the sign-in settings, and how they then differ."""

import hashlib
import re
from collections.abc import Iterator

from cryptography import x509
from google.protobuf.duration_pb2 import Duration

from rackwise._sdk.identity_calls import role_word
from rackwise.errors import invalid_field, missing
from rackwise.facts.names import check_count, check_id, check_name, nearest, quoted
from rackwise.patches import patched
from rackwise.runtime.identity.roles import TENANT_ROLES
from rackwise.runtime.messages import copy_of
from rackwise.runtime.server.durations import duration_ns
from rackwise.units import format_duration
from rackwise.v1 import sign_in_pb2 as pb
from rackwise.v1.credential_pb2 import ROLE_TENANT_USER
from rackwise_attestation.credentials.sign_in.choices import RANKED_ROLES
from rackwise_attestation.credentials.sign_in.urls import url_problem

MAX_MAPPINGS = 2000
MAX_SCOPES = 32
MAX_SECRET_BYTES = 4096
MAX_CA_BYTES = 64 << 10
_MINUTE, _HOUR, _DAY = 60, 3600, 24 * 3600
_DEFAULTS = pb.IdentityProvider(
    user_claim="preferred_username",
    groups_claim="groups",
    check_interval=Duration(seconds=5 * _MINUTE),
    max_outage=Duration(seconds=12 * _HOUR),
    max_age=Duration(seconds=7 * _DAY),
)
_FIELDS = [name for name in pb.IdentityProvider.DESCRIPTOR.fields_by_name if name != "client_secret_time"]
_SCOPE = re.compile(r"[!#-\[\]-~]{1,256}")  # RFC 6749, section 3.3.


def next_provider(
    stored: pb.IdentityProvider | None, request: pb.ApplySignInSettingsRequest
) -> pb.IdentityProvider | None:
    """Both hold the client secret in the clear."""
    for name in request.reset_fields:
        if name not in _FIELDS:
            raise invalid_field("reset_fields", f"has {quoted(name)}, which is no field{nearest(name, _FIELDS)}")
    is_given = request.HasField("provider")
    if request.remove_provider:
        if is_given or request.reset_fields:
            raise invalid_field("remove_provider", "cannot go with changes to the provider")
        return None
    if not (is_given or request.reset_fields):
        return stored
    resets = set(request.reset_fields)
    if request.prune and is_given:
        resets.update(set(_FIELDS) - {"issuer", "client_id", "client_secret"})
    if stored is not None and request.provider.issuer not in ("", stored.issuer):
        resets.add("client_secret")  # Or an admin could read it, by naming a server of their own.
    provider = patched(_DEFAULTS, patched(stored, request.provider, [(name,) for name in resets]))
    provider.ClearField("client_secret_time")
    _check_provider(provider)
    return provider


def next_mappings(stored: list[pb.GroupMapping], request: pb.ApplySignInSettingsRequest) -> list[pb.GroupMapping]:
    check_count("mappings", request.mappings, MAX_MAPPINGS)
    check_count("removed_mappings", request.removed_mappings, MAX_MAPPINGS)
    before = {_key(each): each for each in stored}
    after, given = {} if request.prune else dict(before), set()
    for index, each in enumerate(request.mappings):
        mapping = copy_of(each)
        usual = before[_key(each)].role if _key(each) in before and not request.prune else ROLE_TENANT_USER
        mapping.role, mapping.held = each.role or usual, False
        _check_mapping(f"mappings[{index}]", mapping)
        if _key(each) in given:
            raise invalid_field(f"mappings[{index}]", f"gives {subject_of(each)} a second time")
        given.add(_key(each))
        after[_key(each)] = mapping
    for index, each in enumerate(request.removed_mappings):
        if _key(each) in given:
            raise invalid_field(f"removed_mappings[{index}]", "is also among the mappings to set")
        if _key(each) not in before:
            # A slip here would otherwise leave the group its access without a word.
            others = [subject_of(other) for other in stored if other.group.lower() == each.group.lower()]
            hint = f"; did you mean {' or '.join(others[:3])}?" if others else ""
            hint = hint or nearest(each.group, {other.group for other in stored})
            raise missing("mapping", f"there is no mapping of {subject_of(each)}{hint}")
        after.pop(_key(each), None)
    check_count("mappings, with the stored ones,", after, MAX_MAPPINGS)
    return [after[key] for key in sorted(after)]


def names_other_people(before: pb.IdentityProvider, after: pb.IdentityProvider) -> bool:
    """Whether the sign-ins that were made under `before` say nothing under `after`."""
    return any(getattr(before, name) != getattr(after, name) for name in ("issuer", "client_id", "user_claim"))


def differences(before: pb.SignInSettings, after: pb.SignInSettings) -> Iterator[pb.SignInDifference]:
    """Of settings that hold the client secret in the clear, which is compared and not shown."""
    for name in _FIELDS:
        old, new = _text(before.provider, name), _text(after.provider, name)
        if old != new:
            if name == "client_secret":
                old, new = old and "(hidden)", new and "(a new one)"
            yield pb.SignInDifference(subject=name, before=old, after=new)
    was, now = ({_key(each): each for each in settings.mappings} for settings in (before, after))
    for key in sorted(was.keys() | now.keys()):
        if was.get(key) != now.get(key):
            subject = subject_of(now.get(key) or was[key])
            yield pb.SignInDifference(subject=subject, before=_role_text(was.get(key)), after=_role_text(now.get(key)))


def warnings(before: pb.SignInSettings, after: pb.SignInSettings) -> Iterator[str]:
    if not after.HasField("provider"):
        if after.mappings:
            yield "nobody can sign in until an identity provider is set"
        return
    if not after.mappings:
        yield "no group is mapped, so nobody can sign in yet"
    is_dropped = before.provider.client_secret and not after.provider.client_secret
    if is_dropped and before.provider.issuer != after.provider.issuer:
        yield "the client secret was for the earlier issuer, and is dropped"


def subject_of(mapping: pb.GroupMapping) -> str:
    where = f"in tenant {mapping.tenant}" if mapping.tenant else "over the fleet"
    return f"group {quoted(mapping.group)} {where}"


def _key(mapping: pb.GroupMapping) -> tuple[str, str]:
    return mapping.group, mapping.tenant


def _role_text(mapping: pb.GroupMapping | None) -> str:
    return role_word(mapping.role) + " (held)" * mapping.held if mapping else ""


def _text(provider: pb.IdentityProvider, name: str) -> str:
    value = getattr(provider, name)
    if name == "ca_pem":
        return value and f"SHA-256 {hashlib.sha256(value.encode()).hexdigest()[:16]}"
    if name == "scopes":
        return " ".join(value)
    return value if isinstance(value, str) else format_duration(value.seconds) * bool(value.seconds)


def _check_provider(provider: pb.IdentityProvider) -> None:
    if not provider.issuer:
        raise invalid_field("provider.issuer", "is required")
    # The message leaves the URL out, since one that is refused may hold a password.
    if problem := url_problem(provider.issuer) or "must have no query" * ("?" in provider.issuer):
        raise invalid_field("provider.issuer", problem)
    if "/.well-known/" in provider.issuer:
        raise invalid_field("provider.issuer", "must end before /.well-known/, which Rackwise adds")
    for name in ("client_id", "user_claim", "groups_claim"):
        check_id(f"provider.{name}", getattr(provider, name))
    if len(provider.client_secret.encode()) > MAX_SECRET_BYTES or not provider.client_secret.isprintable():
        raise invalid_field("provider.client_secret", f"must be one line of at most {MAX_SECRET_BYTES} bytes")
    check_count("provider.scopes", provider.scopes, MAX_SCOPES)
    for scope in provider.scopes:
        if not _SCOPE.fullmatch(scope):
            raise invalid_field("provider.scopes", f"has {quoted(scope)}, but a scope is one word of ASCII")
    if provider.ca_pem:
        _check_authorities(provider.ca_pem)
    _check_length(provider, "check_interval", 10)
    if provider.check_interval.seconds > _DAY:
        raise invalid_field("provider.check_interval", "must be at most 1d")
    _check_length(provider, "max_outage", 2 * provider.check_interval.seconds, ", which is twice the check_interval")
    _check_length(provider, "max_age", _MINUTE)


def _check_length(provider: pb.IdentityProvider, name: str, least_seconds: int, why: str = "") -> None:
    length = getattr(provider, name)
    duration_ns(f"provider.{name}", length)
    if length.nanos or length.seconds < least_seconds:
        least = format_duration(least_seconds)
        raise invalid_field(f"provider.{name}", f"must be whole seconds, and at least {least}{why}")


def _check_authorities(pem: str) -> None:
    if len(pem) > MAX_CA_BYTES or not pem.isascii() or "PRIVATE KEY" in pem:
        raise invalid_field("provider.ca_pem", f"must hold only certificates, in at most {MAX_CA_BYTES} bytes of ASCII")
    try:
        x509.load_pem_x509_certificates(pem.encode())
    except (ValueError, x509.InvalidVersion):
        raise invalid_field("provider.ca_pem", "holds no certificate in PEM, or a damaged one") from None


def _check_mapping(field: str, mapping: pb.GroupMapping) -> None:
    check_id(f"{field}.group", mapping.group)
    if mapping.role not in RANKED_ROLES:
        raise invalid_field(f"{field}.role", "must be admin, operator, viewer, tenant-admin or tenant-user")
    if mapping.role in TENANT_ROLES:
        if not mapping.tenant:
            raise invalid_field(f"{field}.tenant", "is required, unless the role is admin, operator or viewer")
        check_name(f"{field}.tenant", mapping.tenant)
    elif mapping.tenant:
        raise invalid_field(f"{field}.tenant", "is only for tenant-admin and tenant-user; the others see every tenant")
