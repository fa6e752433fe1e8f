"""Someone who follows a page from top to bottom, in a home folder of their own.

No step can be passed over: to get to one, the reader takes all before it. Each must end with status 0, and print the
lines that the page shows, in which `...` stands for anything. A test says only what the page leaves to its reader: the
set-up, and the answers to prompts.
"""

import os
import re
import shlex
import shutil
import sys
from collections import deque
from pathlib import Path

from tests.manual.terminal import Terminal
from tests.support.programs import ROOT, free_port

# The manual's ports may be taken, by another test or by the real thing.
PORTS = ("4000", "4001", "4003", "4004", "7443", "8080", "8443", "9464", "9465", "9466", "9467")
# The id of a session, a decision or a key. Once a page has shown one in some output, it stands for the real one.
SAMPLE_ID = r"(?<![\w-])([sd]-[0-9a-f]{24,}|[\w-]{43})(?![\w-])"
LEFTOVERS = shutil.ignore_patterns("node_modules", "__pycache__", ".capgate", "certs", ".env", "*.lock", "*.jsonl")


class Reader:
    def __init__(self, steps, home):
        self.home = self.folder = home
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "TERM": "xterm", "COLUMNS": "200"}
        ports = set()
        while len(ports) < len(PORTS):
            ports.add(str(free_port()))
        self.stand_ins = dict(zip(PORTS, ports, strict=True))
        """What the page says, and what is used in its place."""
        self._steps = deque(steps)
        self._terminals, self._services = [], []

    def enter_clone(self):
        """Goes to a copy of the parts of the repository that pages name."""
        self.folder = self.home / "clone"
        if not self.folder.exists():
            for name in ("deploy", "examples", "protos"):
                shutil.copytree(ROOT / name, self.folder / name, ignore=LEFTOVERS)
            shutil.copy(ROOT / ".gitignore", self.folder)
            for path in self.folder.rglob("*"):
                if path.suffix in (".sh", ".py", ".mjs", ".ts", ".yaml"):
                    path.write_text(self._real(path.read_text()))

    def reach(self, beginning):
        """Takes the steps before the next one that begins so."""
        while self._steps and not self._steps[0].text.startswith(beginning):
            self._take()
        assert self._steps, f"the page has no further step that begins with {beginning!r}"

    def run(self, beginning, *answers, status=0):
        """Takes the steps up to that one, and gives its screen. An answer is (what to wait for, what to type)."""
        self.reach(beginning)
        return self._take(answers, status)

    def start(self, beginning):
        """The same, but gives its terminal while it runs."""
        self.reach(beginning)
        step = self._steps.popleft()
        assert not step.shown, "only `run` compares the output"
        return self._start(step)

    def finish(self):
        while self._steps:
            self._take()
        assert [str(service) for service in self._services if not service.is_running()] == []

    def aside(self, line, status=0):
        """Runs a command that is not on the page."""
        return self.start_aside(line).wait(status)

    def start_aside(self, line):
        self._terminals.append(Terminal(line, self.folder, self.environment))
        return self._terminals[-1]

    def close(self):
        for terminal in reversed(self._terminals):
            terminal.close()

    def _take(self, answers=(), status=0):
        step = self._steps.popleft()
        if step.kind == "file":
            (self.folder / step.text.split()[1]).write_text(self._real(step.text))
            return ""
        if exported := re.fullmatch(r"export (\w+)=([\w./-]+)", step.text):
            self.environment[exported[1]] = exported[2]
            return ""
        terminal = self._start(step)
        if terminal in self._services:
            return ""
        for awaited, typed in answers:
            terminal.wait_for(awaited, typed)
        screen = terminal.wait(status)
        if (moved := self.home / ".folder").exists():
            self.folder = Path(moved.read_text().strip())
            moved.unlink()
        lines = iter(screen.splitlines())
        for shown in filter(str.strip, step.shown):
            assert shown == "..." or self._finds(shown, lines), f"the page shows {shown!r}, but:\n{terminal}"
        return screen

    def _finds(self, shown, lines):
        """Reads on to the first line that matches, and learns from it what the line's new sample ids stand for."""
        samples = [sample for sample in re.findall(SAMPLE_ID, shown) if sample not in self.stand_ins]
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.|…", self._real(shown))))
        for sample in samples:
            pattern = pattern.replace(re.escape(sample), SAMPLE_ID)
        for line in lines:
            if found := re.fullmatch(pattern, line.rstrip()):
                self.stand_ins |= zip(samples, found.groups(), strict=True)
                return True
        return False

    def _start(self, step):
        text = self._real(step.text)
        if step.kind == "python":
            return self.start_aside(f"python -c {shlex.quote(text)}")
        if text.endswith(" &"):
            self._services.append(self.start_aside(f"exec {text.removesuffix(' &')}"))
            return self._services[-1]
        return self.start_aside(f"trap 'pwd > ~/.folder' EXIT\n{text}" if re.search(r"\bcd ", text) else text)

    def _real(self, text):
        samples = "|".join(map(re.escape, self.stand_ins))
        return re.sub(rf"(?<!\w)(?:{samples})(?!\w)", lambda found: self.stand_ins[found[0]], text)
