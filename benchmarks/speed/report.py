"""The figures as Markdown tables, and as a plot."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.speed.measure import Figures
from benchmarks.speed.neighbour import NEIGHBOURS

ENGINES = ("Capgate", "Cerbos", "OPA")
LABELS = {
    "p50_us": "p50, µs",
    "p99_us": "p99, µs",
    "slowest_ms": "slowest call, ms",
    "failed": "failed calls",
    "peak_mb": "the tool server's peak so far, MB",
    "rate_8": "8 sessions, calls/s",
    "cpu_us_8": "8 sessions, CPU µs a call",
    "rate_200": "200 sessions, calls/s",
    "cpu_us_200": "200 sessions, CPU µs a call",
    "separate_per_second": "64 sessions, decisions/s",
    "separate_server_cpu_us": "64 sessions, server CPU µs",
    "separate_generator_cores": "64 sessions, generator's cores",
    "batched_per_second": "batched, decisions/s",
    "batched_server_cpu_us": "batched, server CPU µs",
    "batched_generator_cores": "batched, generator's cores",
    "unary_per_second": "unary from Python, calls/s",
    "unary_generator_cores": "unary from Python, generator's cores",
    "h2load_per_second": "unary from h2load, calls/s",
    "h2load_server_cpu_us": "unary from h2load, server CPU µs",
    "memory_mb": "memory, MB",
    "start_ms": "start, ms",
    "session_list_ms": "one session's list, ms",
    **{
        f"{command}_{measure}": f"`audit {command}`, {label}"
        for command in ("verify", "export")
        for measure, label in (("seconds", "s"), ("command_mb", "its peak MB"), ("authz_mb", "authz's peak MB"))
    },
}


class Goal(NamedTuple):
    """A ratio of one measure. With several subjects or peers, each round counts its least favourable pair."""

    label: str
    measure: str
    subjects: list[str]
    peers: list[str]
    bound: float
    more_is_better: bool = False


GOALS = [
    Goal("p50 through `serve tools`, with fsync, against `mcp-proxy`", "p50_us", ["serve tools"], ["mcp-proxy"], 1.5),
    Goal("The same, against FastMCP", "p50_us", ["serve tools"], ["FastMCP"], 1),
    Goal("Calls a second, 8 sessions, against `mcp-proxy`", "rate_8", ["serve tools"], ["mcp-proxy"], 1, True),
    Goal("Calls a second, 200 sessions, against `mcp-proxy`", "rate_200", ["serve tools"], ["mcp-proxy"], 1, True),
    Goal("p50 of one decision, against OPA", "p50_us", ["Capgate"], ["OPA"], 1),
    Goal(
        "Decisions a second from 64 sessions, against the faster peer",
        "separate_per_second",
        ["Capgate"],
        ["OPA", "Cerbos"],
        3,
        True,
    ),
    Goal("p50 on PostgreSQL, against SQLite with fsync", "p50_us", ["PostgreSQL"], ["audit.sync: always"], 2),
    Goal("p50 with 1,000 granted tools, against 10", "p50_us", ["1,000 tools"], ["10 tools"], 1.2),
    Goal(
        "p50 with 10,000 `seen_in` values, against few",
        "p50_us",
        ["10,000 seen_in values"],
        ["Few seen_in values"],
        1.2,
    ),
    Goal("An honest session's p99 beside the worst neighbour, against alone", "p99_us", list(NEIGHBOURS), ["Alone"], 3),
]
# What is compared, the measure, the subject, and whom it is held against.
RATIOS = [
    *(
        (LABELS[m], m, "Capgate", peer)
        for m in ("p50_us", "p99_us", "batched_per_second", "h2load_per_second")
        for peer in ("Cerbos", "OPA")
    ),
    ("p50 of an MCP call", "p50_us", "Guarded", "Bare proxy"),
    ("p50 at ten times the data", "p50_us", "10x", "1x"),
    ("start to first tool list", "start_ms", "capgate mcp", "Minimal server"),
    ("start", "start_ms", "capgate --help", "Bare Python"),
]


def table(figures: Figures) -> Iterator[str]:
    """Each cell is the median of the rounds, with their least and greatest."""
    subjects = figures.rounds
    yield from (_row("", *subjects), _row(*["---"] * (len(subjects) + 1)))
    for measure, label in LABELS.items():
        if any(measure in measures for measures in subjects.values()):
            yield _row(label, *(_cell(measures.get(measure)) for measures in subjects.values()))


def goals(parts: list[Figures]) -> Iterator[str]:
    subjects = {name: measures for figures in parts for name, measures in figures.rounds.items()}
    yield from (_row("measure", "goal", "measured", ""), _row(*["---"] * 4))
    for goal in (goal for goal in GOALS if goal.subjects[0] in subjects):
        ours, theirs = (
            zip(*(subjects[name][goal.measure] for name in names), strict=True) for names in (goal.subjects, goal.peers)
        )
        worst = min if goal.more_is_better else max
        rounds = [worst(a / b for a in own for b in other) for own, other in zip(ours, theirs, strict=True)]
        failed = sum(sum(subjects[name].get("failed", ())) for name in goal.subjects)
        is_met = not failed and (median(rounds) >= goal.bound if goal.more_is_better else median(rounds) <= goal.bound)
        wanted = f"at {'least' if goal.more_is_better else 'most'} {goal.bound} \N{MULTIPLICATION SIGN}"
        measured = _cell(rounds) + (f", and {failed} calls failed" if failed else "")
        yield _row(goal.label, wanted, measured, "met" if is_met else "**missed**")


def ratios(parts: list[Figures]) -> Iterator[str]:
    """Round by round, so that a slow moment of the machine falls on both sides."""
    subjects = {name: measures for figures in parts for name, measures in figures.rounds.items()}
    yield from (_row("measure", "of", "against", "ratio"), _row(*["---"] * 4))
    for label, measure, ours, theirs in RATIOS:
        if ours in subjects:
            pairs = zip(subjects[ours][measure], subjects[theirs][measure], strict=True)
            yield _row(label, ours, theirs, _cell([own / other for own, other in pairs]))


def plot(figures: Figures, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    titles = {
        "p50_us": "One call: p50, µs (less is better)",
        "batched_per_second": "Batched: decisions a second",
        "h2load_per_second": "Unary: calls a second",
    }
    figure = Figure(figsize=(10, 2.1), layout="constrained")
    for axes, (measure, title) in zip(figure.subplots(1, len(titles), sharey=True), titles.items(), strict=True):
        rounds = [figures.rounds[engine][measure] for engine in ENGINES]
        middles = [median(each) for each in rounds]
        spread = [[median(each) - min(each) for each in rounds], [max(each) - median(each) for each in rounds]]
        bars = axes.barh(ENGINES, middles, 0.6, xerr=spread, color=["#2563eb", "#9ca3af", "#9ca3af"], ecolor="#374151")
        axes.bar_label(bars, map(_number, middles), padding=4)
        axes.set(xticks=[], xlim=(0, 1.25 * max(map(max, rounds))), ylim=(2.5, -0.5))
        axes.set_title(title, fontsize=10, loc="left")
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "capgate"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def _cell(values: list[float] | None) -> str:
    if not values:
        return ""
    spread = f" ({_number(min(values))}\N{EN DASH}{_number(max(values))})" if len(values) > 1 else ""
    return _number(median(values)) + spread


def _number(value: float) -> str:
    return f"{value:.2f}" if value < 10 else f"{float(f'{value:.3g}'):,.0f}"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
