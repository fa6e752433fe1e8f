"""The words, addresses, URLs and phrases of a text, as digests, so that a session can keep them without the text.

A text is remembered as its words and its runs of two and three words. A longer value counts as standing in the text if
each of its runs of three does.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from authz.policy.spellings import as_text, is_rounded
from authz.vocabulary import limits

RUN = 3
"""The most words in a run that is remembered."""

_SCANNED_CHARACTERS = 16 * limits.SEEN_VALUES_PER_FIELD
_ALWAYS_BETWEEN = r"""\s"<>`\u201c\u201d\u201e\u00ab\u00bb\u3001\u3002\u300c\u300d\uff0c"""
_WORD = re.compile(
    rf"[A-Za-z][A-Za-z0-9+.-]{{0,31}}://[^{_ALWAYS_BETWEEN}]++|www\.[^{_ALWAYS_BETWEEN}]++"
    rf"|(?:[^{_ALWAYS_BETWEEN}|,;()\[\]{{}}]|(?<=[0-9]),(?=[0-9]))++"
)
# A leading dot or hyphen is a part of the word: ".env" is not "env", and "-5" is not "5".
_BEFORE = "'*\u2018"
_AFTER = "'*\u2019.,;:!?"
_NUMBER = re.compile(r"[$€£¥]?(-?(?:0|[1-9][0-9]{0,15})(?:\.[0-9]{1,17})?)[$€£¥%]?")


def digests_in(values: Iterable[Any]) -> list[str]:
    """What to remember of these texts and numbers: of their first words, up to the limit. The order tells nothing."""
    found: set[str] = set()
    room, characters = limits.SEEN_VALUES_PER_FIELD, _SCANNED_CHARACTERS
    for value in values:
        if type(value) in (int, float) and not is_rounded(value):
            found.update((_number_digest(value), _digest(as_text(value))))
            room -= 1
        elif type(value) is str:
            spans = list(islice(_spans(value, characters), room))
            characters -= len(value)
            found.update(map(_digest, _runs(value, spans, range(1, RUN + 1))))
            numbers = (_NUMBER.fullmatch(value, start, end) for start, end in spans)
            found.update(_number_digest(float(number[1])) for number in numbers if number)
            found.add(_digest(value))
            room -= max(1, len(spans))
        if room <= 0 or characters <= 0:
            break
    return sorted(found)


def ways_to_stand(value: Any) -> Iterator[list[str]]:
    """The value stands in a text if all the digests of one of these lists are remembered."""
    if type(value) in (int, float):
        yield [_number_digest(value)]
    elif type(value) is str and value:
        yield [_digest(value)]
        spans = list(_spans(value, len(value))) if len(value) <= limits.PATH_CHARACTERS else []
        if len(spans) > RUN and (spans[0][0], spans[-1][1]) == (0, len(value)):
            yield list(map(_digest, _runs(value, spans, [RUN])))


def _spans(text: str, limit: int) -> Iterator[tuple[int, int]]:
    """Where each word within the first `limit` characters begins and ends, without the punctuation around it."""
    if len(text) > limit:  # Half of a word is another word, so the cut falls on white space.
        limit = max(0, *(text.rfind(space, 0, limit) for space in " \n"))
    for match in _WORD.finditer(text, 0, limit):
        word = match[0].lstrip(_BEFORE)
        start = match.end() - len(word)
        word = word.rstrip(_AFTER)
        for opening, closing in ("()", "[]"):  # A link may stand in brackets, and may also hold a pair of its own.
            if (excess := word.count(closing) - word.count(opening)) > 0:
                word = word.rsplit(closing, excess)[0].rstrip(_AFTER)
        if word:
            yield start, start + len(word)


def _runs(text: str, spans: list[tuple[int, int]], lengths: Iterable[int]) -> Iterator[str]:
    for length in lengths:
        yield from (text[first[0] : last[1]] for first, last in zip(spans, spans[length - 1 :], strict=False))


def _number_digest(number: float) -> str:
    return _digest(repr(float(number)), b"number")


def _digest(text: str, kind: bytes = b"text") -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=10, person=kind).hexdigest()
