"""Capgate's speed, beside its peers'. Run it on a quiet machine: make benchmark"""

import argparse
import gc
import tempfile
from pathlib import Path

from authz.system import platform
from benchmarks.speed import commands, decisions, report, scale
from benchmarks.speed.measure import Figures

PARTS = {
    "peers": decisions.side_by_side,
    "settings": decisions.settings,
    "mcp": commands.mcp_calls,
    "starts": commands.starts,
    "scale": scale.scale,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", action="append", choices=PARTS)
parser.add_argument("--rounds", type=int, default=9)
parser.add_argument("--plot", type=Path, metavar="FILE")
options = parser.parse_args()

gc.set_threshold(100_000)  # The generator's own pauses are no engine's.
measured = []
for name in options.only or PARTS:
    measured.append(figures := Figures())
    with tempfile.TemporaryDirectory() as folder:
        platform.run(PARTS[name](Path(folder), figures, options.rounds))
    print(f"## {name}", "", *report.table(figures), "", sep="\n", flush=True)
    if name == "peers" and options.plot:
        report.plot(figures, options.plot)
print("## ratios", "", *report.ratios(measured), sep="\n")
