"""A call that does not meet its condition never reaches the upstream."""

from tests.tool_server.harness import STUB, reason, received

# A condition, a value that meets it, a value that must not pass, and the reason.
CASES = [
    ("!args.value.matches('[;&&|]')", "ls", "ls; id", "condition_failed"),
    ("duration(args.value) <= duration('2h')", "1h", "6months", "policy_error"),
    ("duration(args.value) <= duration('2h')", "1h30m", "1h 900h", "policy_error"),
    ("timestamp(args.value).getHours() == 10", "2026-01-01T10:00:00Z", "2026-01-01T10:00:00+08:00", "condition_failed"),
    (r"args.value.matches('^\\w+$')", "z", "ж", "condition_failed"),
    (r"args.value.matches('^[\\w-]{1,255}$')", "abc", "a c", "condition_failed"),
    ("args.value.startsWith('safe')", "safe", "safe\0evil", "policy_error"),
    ("size(args.value.filter(x, x > 0)) > 0", [1] * 1000, [1] * 9000, "too_large"),
]


async def test_only_the_values_that_meet_a_condition_arrive(make_site):
    when = " || ".join(f"(args.path == '{index}' && {case[0]})" for index, case in enumerate(CASES))
    site = await make_site({"stub": {"command": STUB}}, {"stub/echo": {"when": when}})
    async with site.session() as session:
        reasons = []
        for index, (_, good, bad, _) in enumerate(CASES):
            reasons.append(reason(await session.call_tool("echo", {"path": str(index), "value": bad})))
            await session.call_tool("echo", {"path": str(index), "value": good})
    assert [call["arguments"]["value"] for call in received(site.folder)] == [case[1] for case in CASES]
    assert reasons == [case[3] for case in CASES]
