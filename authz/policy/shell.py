"""Reading a command line as a POSIX shell does, for the few lines that every shell reads alike."""

import re

from authz.vocabulary import limits

_CONTROL = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
_PIECE = re.compile(
    rf"""
      (?P<plain>   [\w@%+:,./-] (?: [\w@%+=:,./-] | (?<=[\w~^]) [~^] )*+ | (?<=['"]) = )
    | \\ (?P<escaped> [ -~] )
    | ' (?P<single> [^'{_CONTROL}]*+ ) '
    | " (?P<double> (?: [^"$`\\{_CONTROL}] | \\[ -~] )*+ ) "
    | (?P<space>   [ \t]++ )
    """,
    re.VERBOSE,
)
"""Whatever is not listed here is refused: operators, redirections, expansions, wildcards and comments."""
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\([$`"\\])')
_RESERVED_WORDS = {
    *("case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for"),
    *("function", "if", "in", "select", "then", "time", "until", "while"),
}


def words_of(command: str) -> list[str] | None:
    """The program and its arguments, without their quotes. None unless it is one simple command of literal words."""
    if len(command) > limits.CHECKED_LIST_CHARACTERS:
        return None
    words: list[str] = []
    position, in_word = 0, False
    while position < len(command):
        if (piece := _PIECE.match(command, position)) is None or (kind := piece.lastgroup) is None:
            return None
        text = _ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", piece[kind]) if kind == "double" else piece[kind]
        if kind != "space":
            words.append(words.pop() + text if in_word else text)
        position, in_word = piece.end(), kind != "space"
    return words if words and "=" not in words[0] and words[0] not in _RESERVED_WORDS else None


def is_listed_flag(word: str, flags: list[str]) -> bool:
    """`--name=*` lists that flag with any value."""
    return word in flags or ("=" in word and f"{word.partition('=')[0]}=*" in flags)
