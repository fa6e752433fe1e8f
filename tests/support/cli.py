"""Running the real `capgate` command."""

import json
import subprocess
import sys

from tests.support.forks import forked

CAPGATE = [sys.executable, "-m", "capgate"]
FORKED_CAPGATE = forked(CAPGATE)
"""The same command at a fifth of the cost, for a test that does not look at the process itself."""


def capgate(folder, *arguments, status=0, command=FORKED_CAPGATE, **options):
    """Runs a command in `folder`, and checks its exit status (unless None) and that it printed no traceback."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        [*command, *map(str, arguments)], cwd=folder, capture_output=True, text=True, timeout=150, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def capgate_json(folder, *arguments, **options):
    return json.loads(capgate(folder, *arguments, "--json", **options).stdout)
