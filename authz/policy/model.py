"""The policy as it is written: the config's sections `principals`, `profiles`, `forbid` and `issuers`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from authz.config.model import Duration, Model, Text, text_means
from authz.config.sandbox import SandboxSetting
from authz.formats.text import quoted
from authz.formats.times import format_duration
from authz.policy.approvers import is_one_person
from authz.policy.constraints import Constraint as Constraint
from authz.policy.constraints import Constraints
from authz.policy.constraints import SeenIn as SeenIn
from authz.policy.scalars import Count, Number
from authz.policy.scalars import ToolPattern as ToolPattern
from authz.vocabulary.limits import (
    APPROVAL_SECONDS,
    DEFAULT_APPROVAL_SECONDS,
    DEFAULT_TOKEN_SECONDS,
    HOUR,
    TOKEN_SECONDS,
)


def _at_most(seconds: int) -> AfterValidator:
    def check(value: int) -> int:
        if value > seconds:
            raise ValueError(f"The limit is {format_duration(seconds)}. Write that or less.")
        return value

    return AfterValidator(check)


def _required_as_map(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if value != "required":
        raise ValueError(f"Write `required`, or a map such as {{deferred: true}}; not {quoted(value)}.")
    return {}


_PER = r"session|ticket|principal|context\.[\w.-]+"


def _per(value: str) -> str:
    if not re.fullmatch(_PER, value):
        raise ValueError(f"Write session, ticket, principal or context.KEY, with no braces; not {quoted(value)}.")
    return value


class Approval(Model):
    when: Text | None = None
    deferred: bool = False
    expires: Annotated[Duration, _at_most(APPROVAL_SECONDS)] = DEFAULT_APPROVAL_SECONDS
    wait: Annotated[Duration, _at_most(HOUR)] = 0
    approvers: Annotated[list[Text], Field(min_length=1)] | None = None
    count: Annotated[int, Field(ge=1)] = 1
    not_self: bool = False
    reuse: Literal["session"] | None = None
    """An approver may let the session call the tool again without asking."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.approvers and all(map(is_one_person, self.approvers)) and self.count > len(set(self.approvers)):
            raise ValueError(f"`count` is {self.count}, but fewer approvers are listed. List more, or lower it.")
        if self.reuse and self.deferred:
            raise ValueError("A deferred call is approved one at a time. Remove `reuse` or `deferred`.")
        return self


class Limit(Model):
    name: Text | None = None
    """Limits of one name share a counter, across profiles and tools."""
    max: Number
    sum: Text | None = None
    per: Annotated[str, AfterValidator(_per), WithJsonSchema({"type": "string", "pattern": f"^({_PER})$"})] = "session"
    window: Duration | None = None
    otherwise: Literal["deny", "ask"] = "deny"


class Mark(Model):
    label: Text
    when: Text | None = None


class Grant(Model):
    args: dict[str, Constraints] | None = None
    other_args: Literal["any"] | None = None
    when: Text | None = None
    approval: Annotated[
        Approval | None,
        BeforeValidator(_required_as_map, json_schema_input_type=Approval | Literal["required"]),
    ] = None
    limits: list[Limit] = []
    marks: list[Annotated[Mark, text_means("label", Mark)]] = []
    redact: list[Text] = []


class Budget(Model):
    calls: Count | None = None
    calls_per_turn: Count | None = None
    turns: Count | None = None
    model_requests: Count | None = None
    model_requests_per_turn: Count | None = None
    duration: Duration | None = None


class Profile(Model):
    when: Text | None = None
    """Who may act under this profile."""
    mode: Literal["enforce", "observe"] = "enforce"
    """Under `observe`, a call that this profile would deny or hold runs, and its record says so."""
    other_tools: Literal["observe"] | None = None
    """Under `mode: observe`, pinned tools that have no grant run too."""
    ttl: Annotated[Duration, _at_most(TOKEN_SECONDS)] = DEFAULT_TOKEN_SECONDS
    budget: Budget = Field(default_factory=Budget)
    tools: dict[ToolPattern, Grant]
    limits: list[Limit] = []
    sandbox: SandboxSetting = None

    @model_validator(mode="after")
    def _observes_other_tools(self) -> Self:
        if self.other_tools and self.mode != "observe":
            raise ValueError("`other_tools` works only under `mode: observe`. To enforce this profile, remove it.")
        return self


class Forbid(Model):
    name: Text
    tools: list[ToolPattern] | None = None
    """Left out, the rule covers every tool."""
    when: Text | None = None


class Issuer(Model):
    profiles: list[Text]


class PolicyDocument(Model):
    principals: dict[str, dict[str, Any]] = {}
    profiles: dict[str, Profile] = {}
    forbid: list[Forbid] = []
    issuers: dict[str, Issuer] | None = None
    """Left out, any issuer with a published key may sign for any profile."""
