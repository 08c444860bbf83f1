"""The fleet file's section `sign_in`: the identity provider, and what its groups may be."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from rackwise import Client, units
from rackwise._sdk.credentials import read_authority
from rackwise._sdk.identity_calls import role_if_named
from rackwise._sdk.shapes import duration
from rackwise.errors import InvalidArgumentError, NotFoundError
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_cli.files.schema import Names, Section, or_none
from rackwise_cli.files.secrets import read_client_secret
from rackwise_cli.files.yaml_document import Location, YamlDocument, field_name


def _seconds(text: object) -> float:
    if not isinstance(text, str):
        raise ValueError("must be a duration, such as 5m")
    return units.parse_seconds(text)


_Length = Annotated[float | None, BeforeValidator(_seconds)]
_File = Annotated[str | None, or_none()]
_FIELD_OF_FILE = {"client_secret_file": "client_secret", "ca_file": "ca_pem"}


class ProviderEntry(Section):
    issuer: str = ""
    client_id: str = ""
    client_secret_file: _File = None
    scopes: Names = Field(default_factory=list)
    user_claim: str = ""
    groups_claim: str = ""
    ca_file: _File = None
    check_interval: _Length = None
    max_outage: _Length = None
    max_age: _Length = None


class GroupEntry(Section):
    group: str
    tenant: str = ""
    role: Literal["admin", "operator", "viewer", "tenant-admin", "tenant-user"] | None = None


class SignInEntry(Section):
    provider: Annotated[ProviderEntry | None, or_none()] = None
    groups: list[GroupEntry] = Field(default_factory=list)


KNOWN_FIELDS = [name for section in (SignInEntry, ProviderEntry, GroupEntry) for name in section.model_fields]


def sign_in_request(
    entry: SignInEntry, document: YamlDocument, tenants: Iterable[str], *, prune: bool = False
) -> pb.ApplySignInSettingsRequest:
    """Reads the files that the section names, which lie beside the fleet file unless their paths are absolute."""
    request = pb.ApplySignInSettingsRequest(
        mappings=[
            pb.GroupMapping(group=each.group, tenant=each.tenant, role=role_if_named(each.role))
            for each in entry.groups
        ],
        remove_provider="provider" in entry.model_fields_set and entry.provider is None,
        prune=prune,
        planned_tenants=tenants,
    )
    if given := entry.provider:
        request.provider.CopyFrom(_provider(given, document))
        emptied = (name for name in sorted(given.model_fields_set) if not getattr(given, name))
        request.reset_fields.extend(_FIELD_OF_FILE.get(name, name) for name in emptied)
    return request


@contextmanager
def locating(request: pb.ApplySignInSettingsRequest, document: YamlDocument) -> Iterator[None]:
    """For a call with the section's request."""
    try:
        yield
    except InvalidArgumentError as error:
        raise _located(error, document) from None
    except NotFoundError as error:
        for index, mapping in enumerate(request.mappings):
            if mapping.tenant and mapping.tenant == error.metadata.get("tenant"):
                raise document.error(("sign_in", "groups", index), error.message) from None
        raise


def require_not_pruned(request: pb.ApplySignInSettingsRequest, pruned: Collection[str], document: YamlDocument) -> None:
    """Attestation would find this only once the scheduler has removed the tenant."""
    for index, mapping in enumerate(request.mappings):
        if mapping.tenant in pruned:
            problem = f"tenant {mapping.tenant} is pruned, since `tenants` lacks it, so no group can be mapped to it"
            raise document.error(("sign_in", "groups", index), problem)


def apply_sign_in(
    client: Client, request: pb.ApplySignInSettingsRequest | None, document: YamlDocument, *, dry_run: bool
) -> pb.ApplySignInSettingsResponse:
    """Without a request it calls nothing, so a file that lacks the section needs neither an admin nor attestation."""
    if request is None:
        return pb.ApplySignInSettingsResponse()
    request.validate_only = dry_run
    with locating(request, document):
        response: pb.ApplySignInSettingsResponse = client.call(request)
    return response


def _located(error: InvalidArgumentError, document: YamlDocument) -> InvalidArgumentError:
    """Gives attestation's complaint the line and the names of the file."""
    field = error.metadata.get("field", "")
    head, _, name = field.partition(".")
    location: Location = ("sign_in",)
    if head == "provider":
        location += head, {stored: file for file, stored in _FIELD_OF_FILE.items()}.get(name, name)
    elif head.startswith("mappings["):
        location += "groups", int(head.removeprefix("mappings[").removesuffix("]")), *filter(None, [name])
    else:
        return document.error(location, error.message)
    return document.error(location, field_name(location) + error.message.removeprefix(field))


def _provider(entry: ProviderEntry, document: YamlDocument) -> pb.IdentityProvider:
    provider = pb.IdentityProvider(
        **entry.model_dump(include={"issuer", "client_id", "user_claim", "groups_claim"}),
        scopes=[word for each in entry.scopes for word in each.replace(",", " ").split()],
        check_interval=duration(entry.check_interval),
        max_outage=duration(entry.max_outage),
        max_age=duration(entry.max_age),
    )
    for name, read in (("client_secret_file", read_client_secret), ("ca_file", read_authority)):
        if path := getattr(entry, name):
            try:
                setattr(provider, _FIELD_OF_FILE[name], read(document.path.absolute().parent / Path(path).expanduser()))
            except InvalidArgumentError as error:
                raise document.error(("sign_in", "provider", name), error.message) from None
    return provider
