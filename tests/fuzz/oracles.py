"""Other readers of the same text: plain and slow ones of our own, and Node's URL parser."""

import contextlib
import json
import re
import subprocess

from tests.support.programs import program

_PRINT_HOSTS = """
require("readline").createInterface({input: process.stdin}).on("line", line =>
    console.log(JSON.stringify(URL.parse(JSON.parse(line))?.hostname ?? null)))
"""


def naive_match(glob, segments):
    """Tries every split. `glob` is a list of segments."""
    if not glob:
        return not segments
    if glob[0] == "**":
        return any(naive_match(glob[1:], segments[skip:]) for skip in range(len(segments) + 1))
    pattern = ".*".join(map(re.escape, glob[0].split("*")))
    return bool(segments and re.fullmatch(pattern, segments[0], re.DOTALL)) and naive_match(glob[1:], segments[1:])


def naive_seconds(text):
    """None for what is no duration."""
    seconds, units = 0, [("d", 86400), ("h", 3600), ("m", 60), ("s", 1)]
    for unit, size in units:
        digits, found, rest = text.partition(unit)
        if found:
            if not (digits.isascii() and digits.isdigit() and len(digits) <= 9):
                return None
            seconds, text = seconds + int(digits) * size, rest.removeprefix(" ")
    return None if text else seconds or None


def walk(value, depth=0):
    """Every value and key, with the number of lists and objects around it."""
    yield value, depth
    for child in [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from walk(child, depth + 1)


@contextlib.contextmanager
def whatwg_parser():
    """A function that gives a URL's host as a browser reads it, or None. It parses, and connects to nothing."""
    command = [program("node"), "-e", _PRINT_HOSTS]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as node:

        def host_of(url):
            print(json.dumps(url), file=node.stdin)
            return json.loads(node.stdout.readline())

        yield host_of
