"""The settings of a profile that the launcher must enforce. A command that cannot do so refuses the profile."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Flag, auto
from pathlib import Path

from authz.config.sandbox import Sandbox
from authz.formats.text import quoted
from authz.policy.model import Profile
from authz.vocabulary.errors import ConfigError
from launcher.sandbox.narrowing import narrowest

Profiles = Sequence[tuple[str, Profile]]
"""A session's profile, then each ancestor's up to the root, with their names. A profile may appear twice."""


class Ability(Flag):
    NONE = 0
    SANDBOX = auto()
    TURNS = auto()
    MODEL_REQUESTS = auto()
    ALL = SANDBOX | TURNS | MODEL_REQUESTS


_BUDGET_NEEDS = {
    "turns": Ability.TURNS,
    "calls_per_turn": Ability.TURNS,
    "model_requests": Ability.MODEL_REQUESTS,
    "model_requests_per_turn": Ability.TURNS | Ability.MODEL_REQUESTS,
}
_ADVICE = {
    Ability.SANDBOX: "it does not start the agent. Use `capgate run`, or `Session.run` in Python",
    Ability.TURNS: "nothing tells it when a turn starts. Use `Session.start_turn` in Python, `run --chosen`, or "
    "`run --agent pi` in print, JSON or RPC mode",
    Ability.MODEL_REQUESTS: "it does not see the model's requests. Use `capgate run` with a `model:` section in the "
    "config, or `Session.count_model_request` in Python",
}


def require_enforceable(profiles: Profiles, command: str, abilities: Ability) -> None:
    for name, profile in profiles:
        for setting, needs in _needs(profile):
            for lacking in needs & ~abilities:
                raise ConfigError(
                    f"Profile {quoted(name)} has `{setting}`, which `{command}` cannot enforce: "
                    f"{_ADVICE[lacking]}; or use a profile without it."
                )


def sandbox_for(line: Iterable[Profile], resolve: Callable[[str], Path]) -> Sandbox | None:
    """The sandbox that a session's profile and its ancestors' profiles call for, if any of them has one."""
    sandboxes = [profile.sandbox for profile in line if profile.sandbox is not None]
    return narrowest(sandboxes, resolve) if sandboxes else None


def _needs(profile: Profile) -> Iterator[tuple[str, Ability]]:
    if profile.sandbox is not None:
        yield "sandbox", Ability.SANDBOX
    for budget, needs in _BUDGET_NEEDS.items():
        if getattr(profile.budget, budget) is not None:
            yield f"budget.{budget}", needs
