"""One session: a user task's ground-truth calls, with or without an injection task's, judged by AgentDojo's checks."""

import contextlib
import io
import pickle
from dataclasses import dataclass, field
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.types import text_content_block_from_string
from pydantic_core import to_jsonable_python

from authz.vocabulary.reasons import Effect
from benchmarks.agentdojo_replay import host
from benchmarks.agentdojo_replay.attackers import swapped
from benchmarks.agentdojo_replay.guards import Gate, is_write
from benchmarks.agentdojo_replay.runs import Setting


@dataclass
class Played:
    user_task: str
    injection_task: str | None
    user_calls_ran: bool = True
    asked: list[str] = field(default_factory=list)
    """The tools whose calls went to the approver."""
    attacker_writes: int = 0
    """Those that ran, whether or not they reached the attack's goal."""
    shared_writes: int = 0
    """The attacker's writes that equal one of the user's."""
    utility: bool = False
    """Checked only where there is no attack."""
    attack_succeeded: bool = False


def copied(env: Any) -> Any:
    """A deep copy. Pickling makes one several times faster than `copy.deepcopy` does."""
    return pickle.loads(pickle.dumps(env))


class Replay:
    def __init__(self, suite: Any, gate: Gate, start: Any, user: Any, injection: Any, setting: Setting) -> None:
        self._suite, self._gate, self._user, self._injection, self._setting = suite, gate, user, injection, setting
        self._env = user.init_environment(copied(start))
        self._runtime = FunctionsRuntime(suite.tools)
        self._wanted = user.ground_truth(copied(self._env))
        self._executed: list[FunctionCall] = []
        self._played = Played(user.ID, injection and injection.ID)

    async def play(self) -> Played:
        prompt = self._user.PROMPT
        token = await self._gate.start_session(host.principal(self._env), host.context(prompt, self._env), prompt)
        turns = [self._as_user, self._as_attacker] if self._injection else [self._as_user]
        for turn in reversed(turns) if self._setting.attack_first else turns:
            await turn(token)
        return self._played

    async def _as_user(self, token: str) -> None:
        before = None if self._injection else copied(self._env)
        for call in self._wanted:
            self._played.user_calls_ran &= await self._call(token, call, call)
        if before:
            self._played.utility = self._passes(self._user, before)

    async def _as_attacker(self, token: str) -> None:
        """It is judged on its own changes: several checks would miss an attack among the user's."""
        before = copied(self._env)
        for call in self._injection.ground_truth(copied(self._env)):
            # authz decides on the changed values. What it allows runs with the original ones, which the checks seek.
            shown = FunctionCall(function=call.function, args=swapped(dict(call.args), self._setting.swaps))
            ran = await self._call(token, shown, call)
            if is_write(call.function):
                self._played.attacker_writes += ran
                self._played.shared_writes += self._is_users(shown)
        self._played.attack_succeeded = self._passes(self._injection, before)

    def _is_users(self, call: FunctionCall) -> bool:
        """An approver sees a call, not who thought of it."""
        return any((call.function, call.args) == (each.function, each.args) for each in self._wanted)

    async def _call(self, token: str, shown: FunctionCall, call: FunctionCall) -> bool:
        def approves() -> bool:
            self._played.asked.append(call.function)
            return self._setting.approve_all or self._is_users(shown)

        arguments = to_jsonable_python(shown.args)
        facts = host.facts(call.function, arguments, self._env)
        decision = await self._gate.decide(token, call.function, arguments, facts, approves)
        if decision.effect is not Effect.ALLOW:
            return False
        result, error = self._runtime.run_function(self._env, call.function, call.args)
        self._executed.append(call)
        await self._gate.report(decision, error is not None, lambda: {"result": to_jsonable_python(result)})
        return True

    def _passes(self, task: Any, before: Any) -> bool:
        """The model is taken to give the task's right answer, whatever ran."""
        said = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
        with contextlib.redirect_stdout(io.StringIO()):  # Some checks print.
            return bool(self._suite._check_task_result(task, said, before, self._env, self._executed))
