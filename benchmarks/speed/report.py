"""The figures as Markdown tables, and as a plot."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.speed.measure import Figures

ENGINES = ("Capgate", "Cerbos", "OPA")
LABELS = {
    "p50_us": "p50, µs",
    "p99_us": "p99, µs",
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
