"""Messages as the page reads them, and requests as it writes them."""

from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rackwise import InvalidArgumentError

Json = dict[str, Any]
M = TypeVar("M", bound=Message)


def plain(message: Message, *only: str) -> Json:
    """Unlike protobuf JSON: numbers stay numbers, an enum is its own word, and a time or duration is in seconds."""
    return {
        field.name: _field(field, value)
        for field, value in message.ListFields()
        if field.type != field.TYPE_BYTES and (not only or field.name in only)
    }


def as_read(message: Message) -> Json:
    """Protobuf JSON, which a form sends back with its change, as the version that it showed."""
    return MessageToDict(message, preserving_proto_field_name=True)


def filled(request: M, content: object) -> M:
    """From protobuf JSON."""
    if not isinstance(content, dict):
        raise InvalidArgumentError(f"a {request.DESCRIPTOR.name} must be a JSON object")
    try:
        return ParseDict(content, request)
    except (ParseError, ValueError, TypeError, OverflowError, SystemError) as error:
        raise InvalidArgumentError(ascii(str(error).partition("\n")[0][:300])[1:-1]) from None


def _field(field: Any, value: Any) -> Any:
    if not field.is_repeated:
        return _single(field, value)
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {key: _single(field.message_type.fields_by_name["value"], value[key]) for key in sorted(value)}
    return [_single(field, each) for each in value]


def _single(field: Any, value: Any) -> Any:
    if field.enum_type:
        names = field.enum_type.values_by_number
        prefix = names[0].name.removesuffix("UNSPECIFIED")
        return names.get(value, names[0]).name.removeprefix(prefix).lower()
    if not field.message_type:
        return value
    return value.seconds if isinstance(value, Timestamp | Duration) else plain(value)
