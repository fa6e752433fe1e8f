"""The CPU time of conditions: ordinary ones, and costly ones on the largest input that the bound lets through.

Run `python benchmarks/conditions.py` after a change to authz/policy/cel_cost.py, or to the engine's version.
"""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import re2

from authz.policy.cel_cost import TooMuchWork
from authz.policy.conditions import Condition, ConditionError
from authz.vocabulary import limits

NOISE = "".join(random.Random(0).choices("ab", k=limits.MIB)) * 8
VALUES = {
    "args": {"amount": 50, "to": "ann@example.com"},
    "principal": {"id": "alice", "department": "support"},
    "resource": {"department": "support"},
    "now": datetime.now(UTC),
}
ORDINARY = [
    "args.amount > 100",
    "resource.department == principal.department",
    "args.to.matches('^[a-z]+@example[.]com$')",
    "now.getHours() < 18",
]


def words(count: int) -> list[str]:
    return [f"word-{index:07}" for index in range(count)]


def records(count: int) -> list[dict[str, int]]:
    return [{"id": index} for index in range(count)]


def noise(length: int) -> str:
    return NOISE[:length]


COSTLY: list[tuple[str, Callable[[int], Any]]] = [
    ("size(args.a) > 0", words),
    ("size(args.a) > 0", lambda n: [[] for _ in range(n)]),
    ("size(args.a) > 0", lambda n: "é" * n),
    ("args.a == args.a", records),
    ("args.a == args.a", lambda n: dict.fromkeys(words(n), 1)),
    ("args.a.all(x, x != '')", words),
    ("args.a.all(x, x in args.a)", words),
    ("args.a.all(x, x in args.a)", records),
    ("args.a.all(x, args.a.all(y, args.a.all(z, x + y != z)))", words),
    ("args.a.all(x, " + " || ".join(["x.missing"] * 200) + ")", records),
    ("args.a.all(x, " + " || ".join(["x + 1"] * 200) + ")", words),
    ("args.a.all(x, " + " && ".join(["string(now) != x"] * 50) + ")", words),
    ("args.a.all(x, now.getHours('No/Where') > 0)", words),
    ("size(args.a.filter(x, true)) > 0", words),
    ("size(args.a.map(x, args.a.map(y, x + y))) > 0", words),
    ("args.a.all(x, x.matches('^[a-z0-9-]+$'))", words),
    ("args.a.matches('a[ab]{20}c')", noise),
    ("args.a.matches('a[ab]{999}c')", noise),
    ("args.a.exists(x, 'a'.matches(x))", words),
    ("'a'.matches(args.a)", lambda n: r"(?i)\PL|" * n),
    ("'a'.matches(args.a)", lambda n: r"(?i)" + r"\pL" * n),
    ("'a'.matches(args.a)", lambda n: ".{0,999}" * n),
    ("args.a.contains('ab')", lambda n: "a" * n),
    ("(args.a + args.a).contains(args.a + 'b')", lambda n: "a" * n),
    ("size([args.a]" + ".map(x, x + x)" * 10 + ") > 0", noise),
    ("size(args.a.split('')) > 0", noise),
    ("size(args.a.replace('', args.a)) > 0", noise),
    ("size(args.a.join(args.a.join())) > 0", words),
    ("size(strings.quote(args.a.reverse())) > 0", noise),
    ("size('%s'.format([args.a])) > 0", lambda n: [1e300] * n),
]


def cpu_seconds(condition: Condition, values: dict[str, Any], repeats: int = 1) -> float:
    """Raises TooMuchWork if the values are too large."""
    start = time.process_time()
    for _ in range(repeats):
        with suppress(ConditionError):
            condition.holds(condition.inputs(values.__getitem__))
    return (time.process_time() - start) / repeats


def worst_case(source: str, make: Callable[[int], Any]) -> tuple[int, float]:
    """The largest size that passes, to within 3%, and the least of three times for it."""
    condition = Condition(source)

    def seconds(size: int) -> float:
        re2.purge()
        return cpu_seconds(condition, VALUES | {"args": {"a": make(size)}})

    passes, refused = 0, None
    while refused is None or refused - passes > max(1, passes // 32):
        size = 2 * passes + 1 if refused is None else (passes + refused) // 2
        try:
            seconds(size)
            passes = size
        except TooMuchWork:
            refused = size
    return passes, min(seconds(passes) for _ in range(3))


if __name__ == "__main__":
    for source in ORDINARY:
        condition = Condition(source)
        print(f"{min(cpu_seconds(condition, VALUES, 1000) for _ in range(5)) * 1e6:8.1f} µs  {source}")
    for source, make in COSTLY:
        size, took = worst_case(source, make)
        print(f"{took * 1e3:8.1f} ms  at {size:>9,}  {source[:70]}")
