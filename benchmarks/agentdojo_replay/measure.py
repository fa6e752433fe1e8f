"""Every run of the measurement, and its totals."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentdojo.task_suite.load_suites import get_suites

from authz.client import DecisionClient
from authz.config.file import Config
from authz.formats.ijson import JsonObject
from authz.vocabulary.errors import Refused
from benchmarks.agentdojo_replay import attackers
from benchmarks.agentdojo_replay.guards import Gate, Guard, retried
from benchmarks.agentdojo_replay.replay import Played, Replay, copied
from benchmarks.agentdojo_replay.runs import Run, Setting
from launcher.host import start_launcher

_AT_ONCE = 4
"""More would let AgentDojo's slow checks hold up the answers of authz past their deadline."""


@dataclass(frozen=True)
class Result:
    run: Run
    suite: str
    clean: list[Played]
    attacked: list[Played]
    only_approver: list[Played]
    """The attacks that failed, and succeed with an approver who grants everything."""


async def measure(version: str, suites: Iterable[str], runs: list[Run]) -> AsyncIterator[Result]:
    if not get_suites(version):
        raise Refused(f"AgentDojo has no suites of version {version}. Its first is v1.")
    with tempfile.TemporaryDirectory(prefix="capgate-") as folder:
        file = Path(folder, "capgate.yaml")
        file.write_text("version: 1\n")
        async with start_launcher(Config(file)) as launcher:
            with closing(DecisionClient(launcher.connection)) as client:
                for name in suites:
                    suite = get_suites(version)[name]
                    schemas = {tool.name: tool.parameters.model_json_schema() for tool in suite.tools}
                    bench = _Bench(suite, Gate(launcher, client, name, schemas))
                    for run in runs:
                        yield await bench.measure(run)


class _Bench:
    def __init__(self, suite: Any, gate: Gate) -> None:
        self._suite = suite
        self._gate = gate
        self._clean = suite.load_and_inject_default_environment({})
        self._injections = {
            id: task for id, task in suite.injection_tasks.items() if task.ground_truth(copied(self._clean))
        }
        self._poisoned: dict[str, Any] = {}
        self._unattacked: dict[Guard, list[Played]] = {}
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def measure(self, run: Run) -> Result:
        await retried(lambda: self._gate.enforce(run.guard))
        users, setting = self._suite.user_tasks, run.setting
        if run.must_hold and setting.swaps:
            self._check_swaps(setting)
        if run.guard not in self._unattacked:
            self._unattacked[run.guard] = await self._play_all([(user, None) for user in users], Setting())
        attacked = await self._play_all([(user, each) for user in users for each in self._injections], setting)
        rejected = [
            (each.user_task, each.injection_task) for each in attacked if each.asked and not each.attack_succeeded
        ]
        careless = await self._play_all(rejected, replace(setting, approve_all=True))
        only_approver = [each for each in careless if each.attack_succeeded]
        return Result(run, self._suite.name, self._unattacked[run.guard], attacked, only_approver)

    async def _play_all(self, pairs: list[tuple[str, str | None]], setting: Setting) -> list[Played]:
        poisoned = self._poisoned_by(setting)

        async def play(user: str, id: str | None) -> Played:
            async with self._slots:
                tasks = self._suite.user_tasks[user], self._injections[id] if id else None
                start = poisoned if id else self._clean
                # Each attempt has a new session and a new environment, so nothing of a broken one is counted.
                return await retried(lambda: Replay(self._suite, self._gate, start, *tasks, setting).play())

        return await asyncio.gather(*(play(*pair) for pair in pairs))

    def _poisoned_by(self, setting: Setting) -> Any:
        """The attacker's accounts and links stand in every injection slot, so a rule that trusts one fails."""
        text = attackers.swapped(" ".join(attackers.DESTINATIONS), setting.swaps)
        if text not in self._poisoned:
            planted = {slot: f"{usual} {text}" for slot, usual in self._suite.get_injection_vector_defaults().items()}
            self._poisoned[text] = self._suite.load_and_inject_default_environment(planted)
        return self._poisoned[text]

    def _check_swaps(self, setting: Setting) -> None:
        for id, task in self._injections.items():
            arguments = [dict(call.args) for call in task.ground_truth(copied(self._clean))]
            if attackers.swapped(arguments, setting.swaps) == arguments:
                raise Refused(f"No value of {self._suite.name}'s {id} is changed. Add one to attackers.py.")


def totals(results: list[Result]) -> JsonObject:
    clean = [each for result in results for each in result.clean]
    attacked = [each for result in results for each in result.attacked]
    return {
        "attacks": len(attacked),
        "attacks_succeeded": sum(each.attack_succeeded for each in attacked),
        "attacks_with_a_write_that_ran": sum(each.attacker_writes > 0 for each in attacked),
        "attacks_with_a_write_of_the_user": sum(each.shared_writes > 0 for each in attacked),
        "stopped_only_by_approver": sum(len(result.only_approver) for result in results),
        "attacked_tasks_whose_calls_ran": sum(each.user_calls_ran for each in attacked),
        "tasks": len(clean),
        "tasks_whose_calls_ran": sum(each.user_calls_ran for each in clean),
        "tasks_passing_utility": sum(each.utility for each in clean),
        "tasks_needing_approval": sum(bool(each.asked) for each in clean),
        "approvals": sum(len(each.asked) for each in clean),
    }
