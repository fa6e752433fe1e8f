"""Text that mixes left-to-right and right-to-left writing.

Unicode's bidirectional algorithm draws the digits and punctuation that follow a right-to-left word on its left.
So the paths `a/WORD/1.txt` and `a/1/WORD.txt` look the same, with no control character in either. Here a line is
split into its right-to-left phrases, and only the inside of a phrase may be drawn from right to left.
"""

import json
import re
import unicodedata
from collections.abc import Iterator

JOINERS = "\u200c\u200d"
"""They are invisible, but inside a word they are part of Persian's spelling."""

# The patterns read a line's `_kinds`, which has one of these letters for each character.
_KINDS = {"R": "R", "AL": "R", "L": "L", "EN": "1", "AN": "A", "NSM": "m"}
_WORD = r"R(?:[Rm]|[j-]R)*"
_BETWEEN_WORDS = r"(?:[.1A-]* )+[.1A-]*"
_PHRASE = re.compile(rf"{_WORD}(?:{_BETWEEN_WORDS}{_WORD})*|A+")
_DRAWN_INTO_A_PHRASE = re.compile(r"[^LR1A]*[R1A]")
_STRUCTURE = '/\\@"[]{}<>=|&'
"""These separate the parts of a path, an address or JSON, so no phrase reaches across one."""


def split_phrases(line: str) -> Iterator[tuple[str, bool]]:
    """The whole line in pieces, each with whether it is a right-to-left phrase."""
    end = 0
    for phrase in () if line.isascii() else _PHRASE.finditer(_kinds(line)):
        yield line[end : phrase.start()], False
        yield line[phrase.start() : phrase.end()], True
        end = phrase.end()
    yield line[end:], False


def is_right_to_left_prose(line: str) -> bool:
    """Whether the line begins with a right-to-left word, has several, and is mostly written in that direction."""
    if line.isascii():
        return False
    kinds = _kinds(line)
    return bool(re.match(r"[^LR]*R[^ /]* ", kinds)) and " R" in kinds and kinds.count("R") > kinds.count("L")


def in_order(line: str) -> str:
    """Spells out each phrase that a terminal would swap with what follows it.

    Direction marks would be easier to read, but not every terminal that reorders text obeys them.
    """
    if line.isascii():
        return line
    kinds, pieces, end = _kinds(line), [], 0
    for piece, is_phrase in split_phrases(line):
        end += len(piece)
        swaps = is_phrase and _DRAWN_INTO_A_PHRASE.match(kinds, end)
        pieces.append(json.dumps(piece)[1:-1] if swaps else piece)
    return "".join(pieces)


def _kinds(line: str) -> str:
    return line.translate({ord(character): _kind(character) for character in set(line)})


def _kind(character: str) -> str:
    if character in JOINERS:
        return "j"
    if character in _STRUCTURE or not character.isprintable():
        return "/"
    if character in " -":
        return character
    return _KINDS.get(unicodedata.bidirectional(character), ".")
