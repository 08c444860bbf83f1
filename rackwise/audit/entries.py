"""What an entry of the ledger is about, whatever kind of resource it holds."""

import importlib
import pkgutil
from functools import cache
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

import rackwise.v1
from rackwise.v1.journal_pb2 import JournalRecord

_NAMING_FIELDS = ("id", "name", "node", "uuid", "device_uuid", "domain", "holder", "job_id", "allocation_id")
# Where a resource keeps what it is about. An allocation's explanation, for one, names nodes that it never had.
_PARTS = ("job", "shards", "shard", "devices", "budget", "hold", "outage")


def resource_of(record: JournalRecord) -> Any:
    """None if it is of a kind that this version does not know."""
    resource_class = _class_of(record.resource.type_url)
    try:
        return resource_class.FromString(record.resource.value) if resource_class else None
    except DecodeError:
        return None


def tenant_of(resource: Any) -> str:
    if resource is not None and resource.DESCRIPTOR.name == "Tenant":
        return str(resource.name)
    tenant = getattr(getattr(resource, "job", None), "tenant", None) or getattr(resource, "tenant", "")
    return tenant if isinstance(tenant, str) else ""


def subjects_of(resource: Message | None) -> set[str]:
    found = set()
    for field, value in resource.ListFields() if resource is not None else ():
        if field.name in _NAMING_FIELDS and isinstance(value, str):
            found.add(value)
        elif field.name in _PARTS and field.message_type:
            found.update(*map(subjects_of, [value] if isinstance(value, Message) else value))
    return found


@cache
def load_contract() -> None:
    """Protobuf can open, or print, only the kinds of message that have been imported."""
    for module in pkgutil.iter_modules(rackwise.v1.__path__):
        if module.name.endswith("_pb2"):
            importlib.import_module(f"rackwise.v1.{module.name}")


def _class_of(type_url: str) -> type[Message] | None:
    load_contract()
    try:
        return GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(type_url.rpartition("/")[2]))
    except KeyError:
        return None
