"""Calling `decide` with no service around it."""

from authz.config.yamlparse import parse_yaml
from authz.core.call import Call, State
from authz.core.decide import decide
from authz.policy.policy import Policy
from authz.token.claims import Scope

NOW = 1_800_000_000.0
TOOL = "s/t"
OPEN_SCHEMA = {"type": "object", "properties": {"a": {}, "b": {}, "c": {}}}


def from_yaml(text):
    return parse_yaml(text, "test")[0] if isinstance(text, str) else text


def policy_of(grant, schema=OPEN_SCHEMA, profile=None, **sections):
    profiles = {"p": {"tools": {TOOL: from_yaml(grant)}} | from_yaml(profile or {})}
    sections = {name: from_yaml(value) for name, value in sections.items()}
    return Policy({"profiles": profiles} | sections, {"s": {"t": {"name": "t", "inputSchema": schema}}})


def scope_of(**fields):
    usual = {
        "session": "s-1",
        "issuer": "capgate",
        "principal": "alice",
        "profile": "p",
        "tickets": ("T-1", "7"),
        "tools": (TOOL,),
        "context": {"customer": ("c1", "c2"), "count": (3,), "star": ("*",), "blank": ("",), "up": ("a/..",)},
        "started": NOW,
    }
    return Scope(**usual | fields)


def verdict_of(policy, arguments, scope=None, memory=None, now=NOW, **call):
    """Commits the verdict's changes to `memory`, if it is given."""
    verdict = decide(policy, [scope or scope_of()], Call(TOOL, arguments, **call), State(memory or {}), now)
    if memory is not None:
        memory.update(verdict.changes)
    return verdict
