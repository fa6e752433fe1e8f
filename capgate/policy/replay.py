"""`policy replay`: what a candidate would have made of the recorded calls."""

from dataclasses import dataclass, field
from typing import NamedTuple

from authz.audit.records import DecisionRecord
from authz.core.call import Verdict
from authz.policy.policy import Policy
from authz.vocabulary.reasons import Effect, Reason
from capgate.policy.log_replay import BEFORE_POLICY, NOT_REPRODUCED, LogReplay
from capgate.policy.recording import Recording, Selection
from capgate.policy.staging import Stage


class Flip(NamedTuple):
    """What a group of calls has in common."""

    before: Effect
    after: Effect
    rule: str
    """The rule that would now stop them, or else the one that did."""
    reason: Reason


@dataclass
class Replayed:
    unchanged: int = 0
    flips: dict[Flip, list[DecisionRecord]] = field(default_factory=dict)
    unjudged: dict[str, list[DecisionRecord]] = field(default_factory=dict)
    """By cause."""

    @property
    def calls(self) -> int:
        return self.unchanged + sum(map(len, (*self.flips.values(), *self.unjudged.values())))

    def add(self, record: DecisionRecord, verdict: Verdict) -> None:
        after = verdict.effect
        if after is record.effect:
            self.unchanged += 1
            return
        is_stricter = after is Effect.DENY or record.effect is Effect.ALLOW
        stopper = verdict if is_stricter else record
        rule = stopper.rule or f"profiles.{record.profile}.tools.{record.tool}"
        self.flips.setdefault(Flip(record.effect, after, rule, stopper.reason), []).append(record)


async def replay(recording: Recording, stage: Stage, candidate: Policy, selection: Selection) -> Replayed:
    """Each call is also run under the policy of its time. Where that gives another verdict, the log lacks something."""
    versions, result = recording.versions, Replayed()
    as_recorded, as_proposed = LogReplay(versions, stage), LogReplay(versions, stage, candidate)
    async for record in recording.records(selection, candidate):
        control, rerun = await as_recorded.play(record), await as_proposed.play(record)
        if not (isinstance(record, DecisionRecord) and control and rerun):
            continue
        if not recording.covers(selection, record, as_proposed.lineage(record.session)):
            continue
        if rerun.doubt == BEFORE_POLICY:
            result.unchanged += 1
        elif rerun.doubt or control.doubt == NOT_REPRODUCED or rerun.judgement is None:
            result.unjudged.setdefault(rerun.doubt or control.doubt, []).append(record)
        else:
            result.add(record, rerun.judgement.verdict)
    return result
