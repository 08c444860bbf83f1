"""Turns the contracts and their comments into the pages of docs/api."""

import html
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

from rackwise._sdk.identity_calls import role_word
from rackwise._sdk.routing import owner_of
from rackwise.runtime.access.callers import Permission
from rackwise.runtime.access.rpcs import rpc_at
from rackwise.runtime.identity.roles import PERMISSIONS

Place = tuple[int, ...]
"""Where something is declared in its file, as SourceCodeInfo numbers it."""

_MEMBERS = 2  # The number of a message's fields, an enum's values and a service's methods alike.
_GENERATED = "<!-- Generated from proto/ by `make generate`. -->"
_WITHOUT_ONE_HOME = ("CallerService", "JournalService", "PluginService")  # Their own comments say who serves them.


def pages(contracts: FileDescriptorSet) -> dict[str, str]:
    """By file name."""
    homes = {name.name: _page_name(file) for file in contracts.file for name in (*file.message_type, *file.enum_type)}
    written = [_Page(file, homes) for file in contracts.file]
    index = [
        _GENERATED,
        "# API reference",
        "The package is `rackwise.v1`. [Calling the API](../calling.md) has the conventions that all of it follows.",
        _table(("Page", "Covers", "Services"), sorted(page.index_row() for page in written)),
    ]
    texts = {_page_name(page.file): page.blocks() for page in written} | {"README.md": index}
    return {name: "\n\n".join(filter(None, blocks)) + "\n" for name, blocks in texts.items()}


class _Page:
    def __init__(self, file: FileDescriptorProto, homes: dict[str, str]) -> None:
        self.file, self._homes = file, homes
        self._comments = {tuple(each.path): each.leading_comments for each in file.source_code_info.location}
        self._topic = self._comment((FileDescriptorProto.SYNTAX_FIELD_NUMBER,))

    def index_row(self) -> tuple[str, ...]:
        link = f"[{PurePosixPath(self.file.name).stem}]({_page_name(self.file)})"
        return link, self._topic, ", ".join(service.name for service in self.file.service)

    def blocks(self) -> Iterator[str]:
        file = self.file
        yield from (_GENERATED, f"# [{file.name}](../../proto/{file.name})", self._topic)
        for index, service in enumerate(file.service):
            yield from self._service(service, (file.SERVICE_FIELD_NUMBER, index))
        for index, message in enumerate(file.message_type):
            yield from self._message(message, (file.MESSAGE_TYPE_FIELD_NUMBER, index))
        for index, enum in enumerate(file.enum_type):
            yield from self._enum(enum, (file.ENUM_TYPE_FIELD_NUMBER, index))

    def _service(self, service: ServiceDescriptorProto, place: Place) -> Iterator[str]:
        rows = [
            (
                f"`{method.name}`",
                "stream of " * method.client_streaming + self._link(method.input_type),
                "stream of " * method.server_streaming + self._link(method.output_type),
                _callers(f"{self.file.package}.{service.name}/{method.name}"),
                self._comment((*place, _MEMBERS, index)),
            )
            for index, method in enumerate(service.method)
        ]
        yield f"## {service.name}"
        yield self._comment(place)
        if service.name not in _WITHOUT_ONE_HOME:
            owner = owner_of(self.file.name, service.name)
            yield "Call it on a node's socket." if owner == "node" else f"Call it at the {owner} service's address."
        yield _table(("Call", "Request", "Response", "Roles", "Does"), rows)

    def _message(self, message: DescriptorProto, place: Place) -> Iterator[str]:
        rows = [
            (f"`{field.name}`", self._type(message, field), self._comment((*place, _MEMBERS, index)))
            for index, field in enumerate(message.field)
        ]
        yield f"## {message.name}"
        yield self._comment(place)
        yield _table(("Field", "Type", "Meaning"), rows) if rows else "It has no fields."

    def _enum(self, enum: EnumDescriptorProto, place: Place) -> Iterator[str]:
        rows = [(f"`{value.name}`", self._comment((*place, _MEMBERS, index))) for index, value in enumerate(enum.value)]
        yield from (f"## {enum.name}", self._comment(place), _table(("Value", "Meaning"), rows))

    def _type(self, message: DescriptorProto, field: FieldDescriptorProto) -> str:
        for entry in message.nested_type:
            if entry.options.map_entry and field.type_name.endswith(f".{message.name}.{entry.name}"):
                return f"map from {self._type(entry, entry.field[0])} to {self._type(entry, entry.field[1])}"
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        name = self._link(field.type_name) if field.type_name else scalar
        if field.label == field.LABEL_REPEATED:
            return f"repeated {name}"
        if field.proto3_optional:
            return f"optional {name}"
        if field.HasField("oneof_index"):
            return f"{name}, one of `{message.oneof_decl[field.oneof_index].name}`"
        return name

    def _link(self, full_name: str) -> str:
        package, _, name = full_name.removeprefix(".").rpartition(".")
        if package != self.file.package:
            return f"{package}.{name}"
        page = self._homes[name]
        return f"[{name}]({'' if page == _page_name(self.file) else page}#{name.lower()})"

    def _comment(self, place: Place) -> str:
        text = html.escape(" ".join(self._comments.get(place, "").split()), quote=False)
        return re.sub(r"([\\|*])", r"\\\1", text)


def _page_name(file: FileDescriptorProto) -> str:
    return f"{PurePosixPath(file.name).stem}.md"


def _callers(method: str) -> str:
    needed = rpc_at(method).permissions
    if Permission.JOIN in needed:
        return "a join token"
    if Permission.SIGN_IN in needed:
        return "anyone, without a credential"
    roles = [role_word(role) for role, granted in PERMISSIONS.items() if granted & needed]
    return "any" if len(roles) == len(PERMISSIONS) else ", ".join(roles) or "the node service"


def _table(heads: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ("---",) * len(heads), *rows))
