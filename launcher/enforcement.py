"""Parts of a profile that authz cannot uphold alone. A command that cannot do its share refuses the profile."""

from collections.abc import Iterable, Iterator
from enum import Flag, auto

from authz.common.errors import ConfigError
from authz.common.sandbox import Sandbox
from authz.common.text import quoted
from authz.policy.model import Profile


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
    Ability.TURNS: "nothing tells it when a turn starts. Use `Session.start_turn` in Python, or `run --agent pi` "
    "in print, JSON or RPC mode",
    Ability.MODEL_REQUESTS: "it does not see the model's requests. Use `capgate run` with a `model:` section in the "
    "config, or `Session.count_model_request` in Python",
}


def require_enforceable(profiles: dict[str, Profile], command: str, abilities: Ability) -> None:
    for name, profile in profiles.items():
        for setting, needs in _needs(profile):
            for lacking in needs & ~abilities:
                raise ConfigError(
                    f"Profile {quoted(name)} has `{setting}`, which `{command}` cannot enforce: "
                    f"{_ADVICE[lacking]}; or use a profile without it."
                )


def sandbox_for(line: Iterable[Profile]) -> Sandbox | None:
    """The first sandbox among a session's profile and its ancestors', with only the access that every other gives."""
    sandboxes = [profile.sandbox for profile in line if profile.sandbox is not None]
    if not sandboxes:
        return None
    own = sandboxes[0]
    write = [path for path in own.write if all(path in each.write for each in sandboxes)]
    mounted = [path for path in own.read + own.write if all(path in each.read + each.write for each in sandboxes)]
    read = [path for path in mounted if path in own.read or path not in write]
    return own.model_copy(update={"read": read, "write": write})


def _needs(profile: Profile) -> Iterator[tuple[str, Ability]]:
    if profile.sandbox is not None:
        yield "sandbox", Ability.SANDBOX
    for budget, needs in _BUDGET_NEEDS.items():
        if getattr(profile.budget, budget) is not None:
            yield f"budget.{budget}", needs
