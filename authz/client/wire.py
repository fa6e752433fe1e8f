"""Between the messages of the protos and plain Python values."""

import json
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from authz.formats.ijson import JsonObject
from authz.formats.times import format_time
from authz.v1 import decision_pb2 as pb
from authz.vocabulary.approval_states import ApprovalState
from authz.vocabulary.reasons import Effect, Outcome, Reason

E = TypeVar("E", bound=StrEnum)


class EnumMap(Generic[E]):
    """Pairs one of our enums with its twin in the protos, by name."""

    def __init__(self, members: Iterable[E], twin: Any) -> None:
        numbers = {_word(twin.DESCRIPTOR, number): number for number in twin.values()}
        self.to_wire: dict[E, Any] = {member: numbers[member] for member in members}
        self.from_wire: dict[int, E] = {number: member for member, number in self.to_wire.items()}


def timestamp(seconds: float | None) -> Timestamp | None:
    if seconds is None:
        return None
    whole, micros = divmod(round(seconds * 1_000_000), 1_000_000)
    return Timestamp(seconds=whole, nanos=micros * 1000)


def seconds_of(time: Timestamp) -> float:
    return time.seconds + time.nanos / 1e9


def plain(message: Message) -> JsonObject:
    """A message as `--json` prints it: enums as words, times in RFC 3339, `x_json` parsed into `x`."""
    result: JsonObject = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.name.endswith("_json"):
            value = json.loads(value) if value else None
        elif field.message_type and field.message_type.GetOptions().map_entry:
            value = dict(sorted(value.items()))
        elif field.is_repeated:
            value = [_plain_value(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            value = None
        else:
            value = _plain_value(field, value)
        result[field.name.removesuffix("_json")] = value
    return result


def _plain_value(field: Any, value: Any) -> Any:
    if isinstance(value, Timestamp):
        return format_time(seconds_of(value))
    if isinstance(value, Message):
        return plain(value)
    return _word(field.enum_type, value) if field.enum_type else value


def _word(enum: Any, number: int) -> str | None:
    if number == 0 or number not in enum.values_by_number:
        return None
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return str(enum.values_by_number[number].name.removeprefix(prefix).lower())


EFFECTS = EnumMap(Effect, pb.Effect)
REASONS = EnumMap[Reason]((reason for reason in Reason if reason is not Reason.OBSERVED), pb.Reason)
# A tool server of an earlier release denies on a reason that it does not know. See `CheckResponse.observed`.
REASONS.to_wire[Reason.OBSERVED] = pb.REASON_ALLOWED
OUTCOMES = EnumMap(Outcome, pb.Outcome)
APPROVAL_STATES = EnumMap(ApprovalState, pb.ApprovalState)
