"""Capgate's speed, beside its peers'. Run it on a quiet machine: make benchmark"""

import argparse
import gc
import tempfile
import time
from pathlib import Path

from authz.system import platform
from authz.system.descriptors import raise_descriptor_limit
from benchmarks.speed import commands, decisions, http_calls, neighbours, report, scale
from benchmarks.speed.measure import Figures, Plan

PARTS = {
    "proxies": http_calls.beside_proxies,
    "growth": http_calls.growth,
    "neighbours": neighbours.neighbours,
    "peers": decisions.side_by_side,
    "settings": decisions.settings,
    "mcp": commands.mcp_calls,
    "starts": commands.starts,
    "scale": scale.scale,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="extend", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--effort", type=float, default=1, help="the share of the usual calls and seconds in a round")
parser.add_argument("--plot", type=Path, metavar="FILE")
options = parser.parse_args()

raise_descriptor_limit()
gc.set_threshold(100_000)  # The generator's own pauses are no engine's.
measured = []
for name in options.only or PARTS:
    measured.append(figures := Figures())
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        platform.run(PARTS[name](Path(folder), figures, Plan(options.rounds, options.effort)))
    print(f"## {name} ({time.monotonic() - started:.0f} s)", "", *report.table(figures), "", sep="\n", flush=True)
    if name == "peers" and options.plot:
        report.plot(figures, options.plot)
print("## goals", "", *report.goals(measured), "", "## other ratios", "", *report.ratios(measured), sep="\n")
