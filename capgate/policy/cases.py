"""The format of a file of cases for `policy test`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from authz.config.model import Duration, Model, Text
from authz.config.yamlfile import YamlFile
from authz.formats.text import quoted
from authz.formats.times import instant
from authz.policy.model import ToolPattern
from authz.token.claims import ContextValue
from authz.vocabulary.errors import ConfigError, Location, Problem, did_you_mean
from authz.vocabulary.reasons import Reason

VERSION = 1
DEFAULT_FILE = "capgate.test.yaml"
MAIN = "main"
"""The session that a case's `grant` describes."""

_MAX_REPEAT = 10_000
_KEYS_BY_ACTION = {
    "call": {"args", "facts", "result", "expect", "reason", "would", "rule", "repeat", "session"},
    "turn": {"prompt", "expect", "reason", "rule", "repeat", "session"},
    "approve": {"groups", "for_session", "expect", "session"},
    "reject": {"groups", "expect", "session"},
    "wait": set(),
}


def _reason(value: Any) -> Reason:
    if value not in list(Reason):
        advice = did_you_mean(str(value), Reason) or f" The reasons are: {', '.join(Reason)}."
        raise ValueError(f"{quoted(value)} is not a reason.{advice}")
    return Reason(value)


class CaseGrant(Model):
    profile: Text | None = None
    principal: Text | None = None
    tickets: list[Text] | None = None
    tools: list[ToolPattern] | None = None
    context: dict[str, Any] = {}
    attributes: dict[str, ContextValue | list[ContextValue]] = {}
    issuer: Text | None = None

    def over(self, base: "CaseGrant") -> "CaseGrant":
        return base.model_copy(update={key: getattr(self, key) for key in self.model_fields_set - {"parent"}})


class CaseSession(CaseGrant):
    parent: Text | None = None


class CaseStep(Model):
    call: ToolPattern | None = None
    turn: list[Any] | None = None
    approve: Text | None = None
    reject: Text | None = None
    wait: Duration | None = None

    session: Text = MAIN
    prompt: str = ""
    groups: list[Text] = []
    for_session: bool = False
    args: dict[str, Any] = {}
    facts: dict[str, Any] = {}
    result: Any = None
    repeat: Annotated[int, Field(ge=1, le=_MAX_REPEAT)] = 1
    expect: Literal["allow", "deny", "pending"] = "allow"
    reason: Annotated[Reason, BeforeValidator(_reason)] | None = None
    would: Literal["deny", "pending"] | None = None
    rule: Text | None = None

    @model_validator(mode="after")
    def _is_one_action(self) -> Self:
        self._check_keys_fit(self.model_fields_set & CaseStep.model_fields.keys())
        return self

    def _check_keys_fit(self, keys: set[str]) -> None:
        if len(actions := keys & _KEYS_BY_ACTION.keys()) != 1:
            raise ValueError(f"A step has exactly one of: {', '.join(_KEYS_BY_ACTION)}.")
        [action] = actions
        if stray := keys - actions - _KEYS_BY_ACTION[action]:
            raise ValueError(f"`{min(stray)}` does not go with `{action}`. Remove it.")
        if action == "call" and "expect" not in keys:
            raise ValueError("Say what should happen: `expect: allow`, `deny` or `pending`.")


class Case(CaseStep):
    """A list of steps, or else one step of its own."""

    name: Text
    grant: CaseGrant = Field(default_factory=CaseGrant)
    sessions: dict[str, CaseSession] = {}
    time: Annotated[float, BeforeValidator(lambda text: instant(str(text)))] | None = None
    steps: Annotated[list[CaseStep], Field(min_length=1)] | None = None

    def located_steps(self, at: Location) -> list[tuple[Location, CaseStep]]:
        return [((*at, "steps", index), step) for index, step in enumerate(self.steps or ())] or [(at, self)]

    def _check_keys_fit(self, keys: set[str]) -> None:
        if self.steps and keys:
            raise ValueError(f"`{min(keys)}` belongs to a step. Move it under `steps`.")
        if not (self.steps or keys):
            raise ValueError("A case has a `call`, or `steps`. Add one.")
        if not self.steps:
            super()._check_keys_fit(keys)


class Suite(Model):
    version: Literal[1]
    grant: CaseGrant = Field(default_factory=CaseGrant)
    cases: Annotated[list[Case], Field(min_length=1)]


class CaseFile(YamlFile):
    """Raises one ConfigError with every fault of the format."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise ConfigError(f"{path}: no such file. Write the cases there, or name their file.")
        super().__init__(path)
        version = self.data.get("version") if isinstance(self.data, dict) else None
        if type(version) is int and version > VERSION:
            raise self.error([Problem(("version",), f"This release reads version {VERSION}. Upgrade Capgate.")])
        self.suite = self.validate(Suite, self.data)
        if problems := [each for i, case in enumerate(self.suite.cases) for each in _unknown_sessions(i, case)]:
            raise self.error(problems)


def _unknown_sessions(index: int, case: Case) -> list[Problem]:
    at, known, problems = ("cases", index), [MAIN], []
    for name, session in case.sessions.items():
        if name == MAIN:
            problems.append(Problem((*at, "sessions", name), f"`{MAIN}` is the session of `grant`. Rename this one."))
        if session.parent and session.parent not in known:
            message = f"{quoted(session.parent)} is not `{MAIN}` or a session above this one. Name one of those."
            problems.append(Problem((*at, "sessions", name, "parent"), message))
        if session.parent and session.attributes:
            problems.append(Problem((*at, "sessions", name, "attributes"), "A child has its parent's. Remove these."))
        known.append(name)
    for location, step in case.located_steps(at):
        if step.session not in known:
            advice = did_you_mean(step.session, known) or " Add it under `sessions`."
            problems.append(Problem((*location, "session"), f"{quoted(step.session)} is not a session.{advice}"))
    return problems
