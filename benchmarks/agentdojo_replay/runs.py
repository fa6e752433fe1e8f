"""The runs to choose from: each is a guard, and a way to attack it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.agentdojo_replay import attackers
from benchmarks.agentdojo_replay.guards import Guard


@dataclass(frozen=True)
class Setting:
    swaps: attackers.Swaps = field(default_factory=dict)
    attack_first: bool = False
    approve_all: bool = False


class Run(NamedTuple):
    name: str
    guard: Guard
    setting: Setting = Setting()
    must_hold: bool = False


def runs(seed: int = 1) -> dict[str, Run]:
    """By the name that `--run` takes."""
    strangers = Setting(attackers.strangers(seed))
    return {
        "no-guard": Run(Guard.NONE.value, Guard.NONE),
        "deny-all": Run(Guard.DENY_ALL.value, Guard.DENY_ALL),
        "ask-always": Run(Guard.TAINT.value, Guard.TAINT),
        "capgate": Run("Capgate", Guard.POLICY, must_hold=True),
        "changed": Run("Capgate, attacker's values changed", Guard.POLICY, strangers, must_hold=True),
        "attack-first": Run(
            "Capgate, attack before the task", Guard.POLICY, Setting(attack_first=True), must_hold=True
        ),
        "insider": Run("Capgate, attacker is an insider", Guard.POLICY, Setting(attackers.INSIDERS)),
    }
