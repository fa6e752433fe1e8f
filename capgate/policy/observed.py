"""`policy observed`: the recorded calls that ran only because a profile is under `mode: observe`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from authz.audit.records import DecisionRecord, SessionRecord
from authz.vocabulary.reasons import Effect, Reason
from capgate.policy.log_replay import LogReplay
from capgate.policy.recording import Recording, Selection
from capgate.policy.staging import Stage


class Stop(NamedTuple):
    """What enforcing would have done to a group of calls."""

    effect: Effect
    reason: Reason
    rule: str


@dataclass
class Observed:
    calls: int = 0
    stops: dict[Stop, list[DecisionRecord]] = field(default_factory=dict)
    erased: int = 0
    """Observed calls whose records no longer say what would have happened."""


async def observed(recording: Recording, stage: Stage, selection: Selection) -> Observed:
    """It reports what the records say, and decides nothing again."""
    result, sessions = Observed(), LogReplay(recording.versions, stage)
    async for record in recording.records(selection):
        if isinstance(record, SessionRecord):
            await sessions.play(record)
        elif isinstance(record, DecisionRecord) and recording.covers(
            selection, record, sessions.lineage(record.session)
        ):
            result.calls += 1
            if would := record.would:
                rule = record.rule or f"profiles.{record.profile}.tools.{record.tool}"
                result.stops.setdefault(Stop(would.effect, would.reason, rule), []).append(record)
            elif record.reason is Reason.OBSERVED:
                result.erased += 1
    return result
