"""The manual, read as plainly as possible. It shares no code with `decide`, and is held against it."""

import json
import math
import re
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import takewhile
from urllib.parse import unquote, urlsplit

ALLOW, PENDING, DENY = "allow", "pending", "deny"
CONDITIONS = {
    "true": lambda arguments, scope: True,
    "false": lambda arguments, scope: False,
    "has(args.b)": lambda arguments, scope: "b" in arguments,
    "args.b == 'x'": lambda arguments, scope: arguments["b"] == "x",
    "args.b != 7": lambda arguments, scope: arguments["b"] != 7,
    "'staff' in principal.groups": lambda arguments, scope: "staff" in scope.attributes.get("groups", ()),
    "'T-1' in tickets": lambda arguments, scope: "T-1" in scope.tickets,
}


def worst(effects):
    return max(effects, key=[ALLOW, PENDING, DENY].index, default=ALLOW)


def kind(value):
    return {bool: "boolean", int: "number", float: "number", str: "text"}.get(type(value))


def flat(value):
    return [leaf for item in value for leaf in flat(item)] if isinstance(value, list) else [value]


def is_parsed_again(value):
    """For an argument whose schema names no type."""
    with suppress(TypeError, ValueError):
        return kind(json.loads(value)) is None
    return False


def numbers_in(value):
    if kind(value) != "text":
        return [float(value)]
    found = []
    for read in (float, lambda text: int(text, 0), lambda text: int(text, 8) if text[0] == "0" else None):
        with suppress(ValueError):
            found.append(read(value.strip() or "0"))
    return found


def is_spelling_of(listed, value):
    word = value.strip() if kind(value) == "text" else json.dumps(value)
    if kind(listed) == "boolean":
        words = "true t yes y on enabled 1" if listed else "false f no n off disabled 0"
        return word.lower() in words.split() if kind(value) == "text" else value == listed
    if kind(listed) == "number":
        return listed in numbers_in(value)
    listed = listed.strip()
    if re.fullmatch("0|[1-9][0-9]*|true|false", listed) and is_spelling_of(json.loads(listed), value):
        return True
    return tidy(word) == tidy(listed)


def tidy(path):
    kept = []
    for segment in path.split("/"):
        if segment == ".." and kept:
            kept.pop()
        elif segment not in ("", "."):
            kept.append(segment)
    return kept


def may_be(answer, condition, arguments, scope):
    """Whether the condition gives that answer, as `b` was sent or as a server may convert it."""

    def gives(b):
        return CONDITIONS[condition](arguments | {"b": b}, scope) == answer

    if CONDITIONS[condition](arguments, scope) == answer:
        return True
    lists_what_is_allowed = "b" not in arguments or gives("something unknown")
    return not lists_what_is_allowed and any(map(gives, [arguments["b"].strip(), *numbers_in(arguments["b"])[:1]]))


def glob_matches(glob, path):
    if not glob:
        return not path
    if glob[0] == "**":
        return any(glob_matches(glob[1:], path[skip:]) for skip in range(len(path) + 1))
    pattern = ".*".join(map(re.escape, glob[0].split("*")))
    return bool(path and re.fullmatch(pattern, path[0], re.DOTALL)) and glob_matches(glob[1:], path[1:])


def holds(name, bound, value, scope):
    """True, False, or None for a value of the wrong type."""
    if name == "any_of":
        each = [[holds(n, b, value, scope) for n, b in alternative.items()] for alternative in bound]
        return True if any(map(all, each)) else None if all(None in results for results in each) else False
    if name == "ticket":
        return str(value) in scope.tickets if type(value) in (str, int) else None
    if name == "none_of" and kind(value):
        return not any(is_spelling_of(item, value) for item in bound)
    if name in ("equals", "one_of") and kind(value):
        if kind(value) == "number" and abs(value) >= 2**53:
            return None
        listed = [bound] if name == "equals" else bound
        comparable = [item for item in listed if kind(item) == kind(value)]
        return value in comparable if comparable or not listed else None
    if name in ("min", "max"):
        return (value >= bound if name == "min" else value <= bound) if kind(value) == "number" else None
    if kind(value) != "text":
        return None
    if name == "max_length":
        return len(value) <= bound
    if name == "pattern":
        return bool(re.fullmatch(bound, value))
    if name == "not_pattern":
        return not re.search(bound, value) and not re.search(bound, value.strip())
    if name == "host":
        return urlsplit(value).hostname in bound if value.startswith("https://") else None
    if name == "email_domain":
        return value.partition("@")[2] in bound if value.count("@") == 1 else None
    paths = [value, value.strip(), unquote(value.strip())]
    if any({"", ".", ".."} & set(path.split("/")) for path in paths):
        return None
    if name == "path":
        return any(glob_matches(glob.split("/"), value.split("/")) for glob in bound)
    return not any(glob_matches(glob.lower().split("/"), path.lower().split("/")) for glob in bound for path in paths)


def judge_constraint(constraint, value, scope):
    leaves = flat(value)
    if None in leaves and not constraint.get("optional"):
        return DENY
    results = []
    for name, bound in constraint.items():
        if name == "max_items" and value is not None:
            results.append(len(value) <= bound if isinstance(value, list) else None)
        elif name not in ("optional", "otherwise", "max_items"):
            results += [holds(name, bound, leaf, scope) for leaf in leaves if leaf is not None]
    if all(results):
        return ALLOW
    return PENDING if constraint.get("otherwise") == "ask" and None not in results else DENY


def judge_grant(grant, arguments, scope):
    if "args" in grant and "other_args" not in grant and set(arguments) - set(grant["args"]):
        return DENY
    if may_be(False, grant.get("when", "true"), arguments, scope):
        return DENY
    effects = [
        judge_constraint(constraint, arguments.get(name), scope)
        for name, constraints in grant.get("args", {}).items()
        for constraint in constraints
    ]
    if "approval" in grant and may_be(True, grant["approval"].get("when", "true"), arguments, scope):
        effects.append(PENDING)
    return worst(effects)


def grants_of(profile, tool):
    return {name: grant for name, grant in profile["tools"].items() if glob_matches(name.split("/"), tool.split("/"))}


def judge(sections, lineage, tool, arguments):
    if any(map(is_parsed_again, arguments.values())):
        return DENY
    effects = []
    try:
        for scope in lineage:
            grants = grants_of(sections["profiles"][scope.profile], tool).values()
            if not grants or tool not in scope.tools:
                return DENY
            effects += [judge_grant(grant, arguments, scope) for grant in grants]
            effects += [DENY for rule in sections["forbid"] if may_be(True, rule["when"], arguments, scope)]
    except KeyError:
        return DENY
    return worst(effects)


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60, "h": 3600}[duration[-1]]


GROUPS = {"bob": ["finance"], "dan": ["finance", "legal"]}


def filled(terms, scope):
    """The terms with the principal's manager in place of the placeholder, or None if no one could meet them."""
    if "{principal.manager}" not in terms.get("approvers", ()):
        return terms
    if "manager" not in scope.attributes:
        return None
    names = [scope.attributes["manager"] if each == "{principal.manager}" else each for each in terms["approvers"]]
    return terms | {"approvers": names} if len({name.lower() for name in names}) >= terms.get("count", 1) else None


@dataclass
class Request:
    call: tuple
    principal: str
    terms: list
    """The `approval` map of each rule that asked."""
    expires: float
    state: str = "pending"
    approved_by: set = field(default_factory=set)
    reusable: list = field(default_factory=list)
    """The session, tool and grant of each `approval` with `reuse` in the session's own profile that asked."""
    for_session_by: set = field(default_factory=set)

    def counts(self, name, terms):
        titles = {name, *(f"group:{group}" for group in GROUPS.get(name, ()))}
        listed = {each.lower() for each in terms.get("approvers", [name])}
        return bool(titles & listed) and not (terms.get("not_self") and name == self.principal)

    def may_decide(self, name):
        return any(self.counts(name, terms) for terms in self.terms)

    def satisfies(self, all_terms):
        return all(sum(self.counts(n, terms) for n in self.approved_by) >= terms.get("count", 1) for terms in all_terms)


class History:
    """Budgets, limits and approvals. It keeps no counters: it lists all that happened, and adds it up each time.

    A lineage is a session's scope and then its ancestors'. `declared` has the names of each tool's arguments.
    """

    def __init__(self, sections, declared, most_open, now):
        self.sections, self.declared, self.most_open, self.now = sections, declared, most_open, now
        self.events = []  # (session, "calls" or "turns" or "its own turn")
        self.spent = []  # (counter, time, amount)
        self.requests = []
        self.reused = {}  # By session, tool and grant: the request that was approved for the session.

    def wait(self, duration):
        self.now += duration
        for request in self.requests:
            if request.state in ("pending", "approved") and self.now >= request.expires:
                request.state = "expired"

    def start_turn(self, lineage):
        if started := self.spend_budget(lineage, "turns"):
            self.events.append((lineage[0].session, "its own turn"))
        return started

    def approve(self, request, name, for_session=False):
        if request.state != "pending" or not request.may_decide(name) or name in request.approved_by:
            return False
        if for_session and (not request.reusable or request.for_session_by != request.approved_by):
            return False
        request.approved_by.add(name)
        request.for_session_by |= {name} if for_session else set()
        if request.satisfies(request.terms):
            request.state = "approved"
            if request.for_session_by == request.approved_by:
                self.reused |= dict.fromkeys(request.reusable, request)
        return True

    def reject(self, request, name):
        is_open, places = request.state in ("pending", "approved"), [p for p, r in self.reused.items() if r is request]
        if not (is_open or places) or not request.may_decide(name):
            return False
        request.state = "rejected" if is_open else request.state
        for place in places:
            del self.reused[place]
        return True

    def call(self, lineage, tool, arguments):
        """The reasons that the answer may give. The manual sets no order among the limits of one session."""
        observed = {
            each.profile for each in lineage if self.sections["profiles"][each.profile].get("mode") == "observe"
        }
        if observed and not self.as_a_trial().attempt(lineage, tool, arguments, ()) <= {"allowed", "approved"}:
            return {
                "observed" if each == "allowed" else each for each in self.attempt(lineage, tool, arguments, observed)
            }
        return self.attempt(lineage, tool, arguments, ())

    def as_a_trial(self):
        trial = copy(self)
        trial.events, trial.spent, trial.requests = list(self.events), list(self.spent), list(map(copy, self.requests))
        return trial

    def attempt(self, lineage, tool, arguments, observed):
        """The rules of the `observed` profiles stop nothing, but their budgets and limits are spent."""
        for scope in lineage:
            if not CONDITIONS[self.sections["profiles"][scope.profile].get("when", "true")]({}, scope):
                return {"condition_failed"}
        if not self.spend_budget(lineage, "calls", observed):
            return {"budget_exhausted"}
        if any(tool not in scope.tools for scope in lineage):
            return {"tool_not_granted"}
        if judge(self.sections, [each for each in lineage if each.profile not in observed], tool, arguments) == DENY:
            return {"argument_not_allowed", "condition_failed", "forbidden", *self.unfilled(lineage, tool)}

        asked, costs, reusable, is_reused = [], {}, [], False
        for scope in lineage:
            named = grants_of(self.sections["profiles"][scope.profile], tool)
            grants, is_enforced = named.values(), scope.profile not in observed
            for name, grant in named.items() if is_enforced else ():
                terms, place = grant.get("approval", {}), (scope.session, tool, name)
                if (
                    "reuse" in terms
                    and scope is lineage[0]
                    and may_be(True, terms.get("when", "true"), arguments, scope)
                ):
                    if place in self.reused:
                        grant, is_reused = {key: value for key, value in grant.items() if key != "approval"}, True
                    else:
                        reusable.append(place)
                asked += [terms] if judge_grant(grant, arguments, scope) == PENDING else []
            denials = set()
            for place, limit in self.limits_of(scope, tool):
                per = limit.get("per", "session")
                owners = {"session": [scope.session], "principal": [scope.principal], "ticket": lineage[0].tickets}
                owners = owners.get(per, scope.context["customer"])
                if per == "context.customer" and len(owners) > 1:
                    owners = [each for each in owners if each in lineage[0].context["customer"]]
                amounts = flat(arguments.get(limit["sum"])) if "sum" in limit else [1]
                if len(owners) != 1:
                    denials.add("ticket_out_of_scope" if per == "ticket" else "policy_error")
                elif any(kind(amount) != "number" for amount in amounts):
                    denials.add("argument_not_allowed")
                else:
                    counter = (
                        limit.get("name", (scope.profile, place)),
                        limit.get("sum"),
                        per,
                        limit.get("window"),
                        owners[0],
                    )
                    costs[counter] = sum(Fraction(str(amount)) for amount in amounts if amount > 0)
                    if self.used(counter, limit.get("window")) + costs[counter] <= Fraction(str(limit["max"])):
                        continue
                    if limit.get("otherwise") == "ask" and is_enforced:
                        asked += [each["approval"] for each in grants if "approval" in each] or [{}]
                    else:
                        denials.add("budget_exhausted")
            if denials and is_enforced:
                return denials | self.unfilled(lineage, tool)
        asked = [filled(terms, lineage[0]) for terms in asked]
        if None in asked:
            return {"policy_error"}

        reason = self.settle(lineage[0], tool, arguments, asked, reusable) if asked or is_reused else "allowed"
        if reason in ("allowed", "approved"):
            self.spent += [(counter, self.now, cost) for counter, cost in costs.items()]
        return {reason}

    def unfilled(self, lineage, tool):
        """A call that is denied anyway may first meet a rule that has no one to ask."""
        grants = [
            each for scope in lineage for each in grants_of(self.sections["profiles"][scope.profile], tool).values()
        ]
        return {"policy_error" for each in grants if filled(each.get("approval", {}), lineage[0]) is None}

    def spend_budget(self, lineage, what, observed=()):
        for scope in lineage:
            budget = self.sections["profiles"][scope.profile].get("budget", {})
            events = [event for session, event in self.events if session == scope.session]
            if scope.profile in observed:
                budget = {key: value for key, value in budget.items() if key == "duration"}
            this_turn = list(takewhile(lambda event: event != "its own turn", reversed(events)))
            if (
                events.count(what) >= budget.get(what, math.inf)
                or this_turn.count(what) >= budget.get(f"{what}_per_turn", math.inf)
                or ("duration" in budget and self.now >= scope.started + seconds(budget["duration"]))
            ):
                return False
        self.events += [(scope.session, what) for scope in lineage]
        return True

    def limits_of(self, scope, tool):
        """Each with the name of its grant, or None if it is the profile's."""
        profile = self.sections["profiles"][scope.profile]
        for limit in profile.get("limits", []):
            if "sum" not in limit or limit["sum"] in self.declared[tool]:
                yield None, limit
        for name, grant in grants_of(profile, tool).items():
            yield from ((name, limit) for limit in grant.get("limits", []))

    def used(self, counter, window):
        since = self.now - seconds(window) if window else -math.inf
        return sum(amount for each, time, amount in self.spent if each == counter and time >= since)

    def settle(self, scope, tool, arguments, asked, reusable):
        call = (scope.session, tool, arguments)
        for request in self.requests:
            if request.call != call or self.now >= request.expires:
                continue
            if request.state == "rejected":
                return "approval_rejected"
            if request.state == "pending" and asked:
                return "approval_required"
            if request.state == "pending":
                request.state = "void"
            if request.state == "approved":
                request.state = "spent" if request.satisfies(asked) else "void"
                if request.state == "spent":
                    return "approved"
        if not asked:
            return "approved"
        own = [request.state for request in self.requests if request.call[0] == scope.session]
        if own.count("pending") + own.count("approved") >= self.most_open:
            return "budget_exhausted"
        lifetime = min(seconds(terms.get("expires", "1h")) for terms in asked)
        self.requests.append(Request(call, scope.principal, asked, self.now + lifetime, reusable=reusable))
        return "approval_required"
