"""`policy explain`: one decision, check by check."""

from typing import NamedTuple

from authz.audit.records import DecisionRecord
from authz.formats.ijson import JsonObject
from authz.formats.text import quoted
from authz.policy.policy import Policy
from authz.vocabulary.errors import NotFound
from capgate.policy.log_replay import LogReplay, Rerun
from capgate.policy.recording import Recording, Selection
from capgate.policy.remedy import Remedy, find_remedy
from capgate.policy.simulator import Simulator
from capgate.policy.staging import Stage


class TypedCall(NamedTuple):
    tool: str
    arguments: JsonObject
    facts: JsonObject


class Explanation(NamedTuple):
    policy: Policy
    rerun: Rerun
    record: DecisionRecord | None = None

    def remedy(self) -> Remedy | None:
        """There is none unless every check can be run again, since it could not be verified."""
        judgement, doubt, assumed = self.rerun
        return find_remedy(judgement) if judgement and not (doubt or assumed) else None


async def explain_decision(recording: Recording, stage: Stage, id: str) -> Explanation:
    """Decides a recorded call again, under the policy and the state of its time."""
    wanted, past = await recording.decision(id), LogReplay(recording.versions, stage)
    if wanted.session:
        selection = Selection(principal=wanted.principal, since=wanted.time - 1, until=wanted.time + 1)
        async for record in recording.records(selection):
            if isinstance(record, DecisionRecord) and record.id == id:
                break
            await past.play(record)
    return Explanation(await recording.versions.get(wanted.policy), await past.judge(wanted), wanted)


def explain_call(
    policy: Policy, stage: Stage, simulator: Simulator, session: str, typed: TypedCall, now: float
) -> Explanation:
    return Explanation(policy, Rerun(simulator.situation(policy, session, stage.call(policy, *typed), now).judge()))


async def state_of(recording: Recording, stage: Stage, session: str) -> Simulator:
    """A simulator that holds a recorded session as it stands at the end of the log."""
    past = LogReplay(recording.versions, stage)
    async for record in recording.records(Selection(sessions=(session,))):
        await past.play(record)
    if session not in past.simulator.sessions:
        raise NotFound(f"The start of session {quoted(session)} is no longer in the log. Describe it with --profile.")
    return past.simulator
