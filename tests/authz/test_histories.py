"""Budgets, limits and approvals against the naive evaluator, over seeded runs of calls, turns, answers and waits."""

import re
from collections import Counter
from random import Random

from authz.core.approvals import Approver
from authz.core.call import Call
from authz.policy.policy import Policy
from authz.vocabulary.errors import Refused
from authz.vocabulary.reasons import Denial
from capgate.policy.simulator import Simulator
from tests.authz import naive
from tests.authz.deciding import NOW, scope_of
from tests.manual.pages import PAGES

DECLARED = {"s/pay": ("a", "b"), "s/read": ("b",)}
PINS = {
    "s": {
        tool[2:]: {"name": tool[2:], "inputSchema": {"properties": {name: {} for name in names}}}
        for tool, names in DECLARED.items()
    }
}
MOST_OPEN = int(re.search(r"A session may have (\d+) requests open", PAGES["docs/approvals.md"])[1])
PEOPLE = ["alice", "bob", "carol", "dan"]
AMOUNTS = [1, 1, 2, 3, 5, 0.1, 0.2, 0, -4, [2, -2, 1], "1", None]
# A window may last a second longer than it says. Waits are tens of seconds, so no call falls in that second.
WINDOWS = ["21s", "28s", "61s"]
WAITS = [10, 10, 20, 30, 60, 3590]


def some(random, chance, **choices):
    """A map that has each key by that chance, with one of its values."""
    return {key: random.choice(values) for key, values in choices.items() if random.random() < chance}


def limits_from(random, **sums):
    options = {"per": ["session", "ticket", "principal"], "window": WINDOWS, "otherwise": ["ask", "ask", "deny"]}
    count = random.choice([0, 0, 1, 1, 2])
    limits = [{"max": random.choice([0.3, 2, 3, 6, 10])} | some(random, 0.65, **options, **sums) for _ in range(count)]
    named = [
        {"name": "each", "per": "principal"},
        {"name": "spent", "per": "context.customer"} | some(random, 1, **sums),
    ]
    named[1]["name"] += "".join(sums)
    return limits + [each | {"max": random.choice([3, 10])} for each in named if random.random() < 0.1]


def grant_from(random, **sums):
    terms = some(
        random,
        0.45,
        when=["args.b == 'x'", "'T-1' in tickets"],
        approvers=[["alice", "bob", "carol"], ["carol", "Dan"], ["group:finance"], ["{principal.manager}", "carol"]],
        count=[1, 2],
        not_self=[True],
        reuse=["session"],
        expires=["20s", "1m", "2h"],
    )
    grant = {"limits": limits_from(random, **sums)} | some(random, 0.35, approval=[terms])
    if sums and random.random() < 0.2:
        grant |= {"args": {"a": [{"max": 2, "otherwise": "ask"}]}, "other_args": "any"}
    return grant


def profile_from(random):
    tools = {"s/pay": grant_from(random, sum=["a"]), "s/read": grant_from(random)}
    budget = some(random, 0.25, calls=[8, 25], calls_per_turn=[2, 5], turns=[1, 3], duration=["1m", "1h"])
    return {
        "tools": tools | some(random, 0.3, **{"s/*": [grant_from(random)]}),
        "limits": limits_from(random, sum=["a"]),
        "budget": budget,
    } | some(random, 0.15, when=["'staff' in principal.groups"], mode=["observe"])


class Both:
    """Takes each step in the product and in the naive evaluator, and asserts that they agree."""

    def __init__(self, profiles):
        sections = {"profiles": profiles, "forbid": []}
        self.policy, self.product = Policy(sections, PINS), Simulator()
        self.model = naive.History(sections, DECLARED, MOST_OPEN, NOW)
        self.lineages = {}
        self.steps = [profiles]

    def start(self, parent="", **fields):
        session = f"s-{len(self.lineages)}"
        scope = scope_of(session=session, started=self.model.now, **{"tools": tuple(DECLARED)} | fields)
        self.product.admit(scope, parent)
        self.lineages[session] = [scope, *self.lineages.get(parent, [])]
        self.steps.append((scope, parent))
        return session

    def call(self, session, tool, arguments):
        judgement = self.product.situation(self.policy, session, Call(tool, arguments), self.model.now).judge()
        self.product.commit(judgement)
        reason, expected = judgement.verdict.reason, self.model.call(self.lineages[session], tool, arguments)
        self.check(reason in expected, session, tool, arguments, reason, expected)
        return "reused" if judgement.verdict.reused and not judgement.verdict.request else reason

    def turn(self, session):
        started = succeeds(lambda: self.product.start_turn(self.policy, session, [], self.model.now))
        self.check(started == self.model.start_turn(self.lineages[session]), session, "turn", started)
        return f"turn {started}"

    def approve(self, index, name, for_session=False):
        id, approver = list(self.product.requests)[index], Approver(name, naive.GROUPS.get(name, ()))
        taken = succeeds(lambda: self.product.approve(self.policy, id, approver, for_session, self.model.now))
        agree = taken == self.model.approve(self.model.requests[index], name, for_session)
        self.check(agree, name, "approves", index, for_session, taken)
        return f"{'approve for session' if for_session else 'approve'} {taken}"

    def reject(self, index, name):
        id, approver = list(self.product.requests)[index], Approver(name, naive.GROUPS.get(name, ()))
        taken = succeeds(lambda: self.product.reject(id, approver, self.model.now))
        self.check(taken == self.model.reject(self.model.requests[index], name), name, "rejects", index, taken)
        return f"reject {taken}"

    def wait(self, seconds):
        self.model.wait(seconds)
        self.check(True, "wait", seconds)
        return "wait"

    def check(self, agree, *step):
        self.steps.append(step)
        states = [request.state_at(self.model.now) for request in self.product.requests.values()]
        assert agree, self.story()
        assert states == [request.state for request in self.model.requests], self.story()

    def story(self):
        return "\n".join(map(str, self.steps))


def succeeds(action):
    try:
        action()
    except (Denial, Refused):
        return False
    return True


def start_session(random, both):
    parent = random.choice(["", "", *both.lineages])
    if parent:
        above = both.lineages[parent][0]
        principal, attributes = above.principal, above.attributes
        tickets = random.choice([above.tickets[:1], above.tickets[-1:], above.tickets, above.tickets[1:]])
        tools = random.choice([above.tools, above.tools, above.tools[:1]])
    else:
        principal, tools = random.choice(["alice", "alice", "erin"]), tuple(DECLARED)
        tickets = random.choice([("T-1",), ("T-1",), ("T-2",), ("T-1", "T-2")])
        attributes = some(random, 0.85, groups=[("staff",)], manager=["Bob", "dan", "carol"])
    context = {"customer": random.choice([("c1",), ("c1",), ("c2",), ("c1", "c2")])}
    both.start(
        parent,
        profile=random.choice("pq"),
        principal=principal,
        tickets=tickets,
        tools=tools,
        attributes=attributes,
        context=context,
    )
    return "start"


def take_step(random, both, calls):
    """Answers and repeats favour the latest requests, or few would ever be spent."""
    weights = {"call": 8, "start": 1, "turn": 2, "wait": 1.5}
    if requests := both.model.requests:
        weights |= {"approve": 7, "reject": 0.7, "repeat": 5}
        index = random.choice(range(len(requests))[-random.choice([1, 1, 3]) :])
    session = random.choice(list(both.lineages))
    match random.choices(list(weights), list(weights.values()))[0]:
        case "call":
            return both.call(session, *random.choice(calls))
        case "repeat":
            return both.call(*requests[index].call)
        case "start":
            return start_session(random, both)
        case "turn":
            return both.turn(session)
        case "wait":
            return both.wait(random.choice(WAITS))
        case "approve":
            return both.approve(index, random.choice(PEOPLE), for_session=random.random() < 0.4)
        case "reject":
            # A principal may also withdraw their own request. The service's handler allows that, and is not run here.
            return both.reject(index, random.choice(PEOPLE[1:]))


def test_the_product_agrees_with_the_naive_evaluator_over_whole_histories(long):
    seen = Counter()
    for seed in range(500 if long else 200):
        random = Random(seed)
        both = Both({"p": profile_from(random), "q": profile_from(random)})
        calls = [("s/pay", {"a": amount, "b": random.choice("xz")}) for amount in random.sample(AMOUNTS, 4)]
        calls += [("s/read", {"b": b}) for b in "xz"]
        start_session(random, both)
        seen.update(take_step(random, both, calls) for _ in range(80))
        seen.update(f"request {request.state}" for request in both.model.requests)

    expected = [
        *("allowed", "approved", "approval_required", "approval_rejected", "budget_exhausted", "observed", "reused"),
        *("tool_not_granted", "ticket_out_of_scope", "argument_not_allowed", "condition_failed", "policy_error"),
        *(
            f"{step} {taken}"
            for step in ("turn", "approve", "approve for session", "reject")
            for taken in (True, False)
        ),
        *(f"request {state}" for state in ("pending", "approved", "spent", "rejected", "expired")),
    ]
    assert [each for each in expected if not seen[each]] == []


def test_they_agree_on_sessions_that_fill_their_open_requests():
    for seed in range(5):
        random, seen = Random(seed), Counter()
        both = Both({"p": {"tools": {"s/read": {"approval": {"expires": "1m"}}, "s/pay": {}}}})
        sessions = [both.start(), both.start("s-0")]
        for step in range(1, 30 * MOST_OPEN):
            seen[both.call(random.choice(sessions), "s/read", {"b": f"n{random.randrange(2 * MOST_OPEN)}"})] += 1
            if random.random() < 0.3:
                answer = random.choice([both.approve, both.approve, both.reject])
                answer(random.choice(range(len(both.model.requests))[-2 * MOST_OPEN :]), "bob")
            if step % (2 * MOST_OPEN) == 0:
                both.wait(10)
        assert seen["budget_exhausted"] and seen["approved"]


def test_they_agree_that_an_approval_is_void_once_an_ancestors_limit_asks_for_other_approvers():
    strict = {"approval": {"when": "false", "approvers": ["carol"]}, "limits": [{"max": 1, "otherwise": "ask"}]}
    both = Both({"p": {"tools": {"s/read": {"approval": {}}}}, "q": {"tools": {"s/read": strict}}})
    parent = both.start(profile="q")
    call = (both.start(parent), "s/read", {})
    both.call(*call)
    both.approve(0, "bob")
    both.call(parent, "s/read", {})
    assert both.call(*call) == "approval_required"
    both.approve(1, "carol")
    assert both.call(*call) == "approved"
    assert [request.state for request in both.product.requests.values()] == ["void", "spent"]
