"""The README and the manual, as the steps that a reader takes."""

import re
from dataclasses import dataclass, field
from typing import Literal

from tests.support.programs import ROOT

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}


@dataclass
class Step:
    """A shell command, a piece of Python, or a block whose first line, `# NAME`, says to save it."""

    kind: Literal["command", "python", "file"]
    text: str
    shown: list[str] = field(default_factory=list)
    """The output that the page shows."""


def blocks(markdown):
    """(language, text) of each fenced block."""
    found = re.findall(r"^( *)```(\w*)\n(.*?)^\1```$", markdown, re.DOTALL | re.MULTILINE)
    return [(language, re.sub(f"(?m)^{indent}", "", text)) for indent, language, text in found]


def steps(markdown):
    found = []
    for language, text in blocks(markdown):
        if language in ("sh", "console"):
            for line in text.replace("\\\n", "").splitlines():
                if language == "sh":
                    found.append(Step("command", line))
                elif line.startswith("$ "):
                    found.append(Step("command", line[2:]))
                elif line.startswith("# "):  # Root's prompt.
                    found.append(Step("command", f"sudo {line[2:]}"))
                else:
                    found[-1].shown.append(line)
        elif re.match(r"# [\w./]+\.\w+\n", text):
            found.append(Step("file", text))
        elif language == "python":
            found.append(Step("python", text))
    return [step for step in found if step.text.strip()]


def rows(page, heading):
    """Of every table whose first column has that heading."""
    tables = re.findall(rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert tables, heading
    return [[cell.strip().strip("`") for cell in line.split("|")[1:-1]] for line in "".join(tables).splitlines()]
