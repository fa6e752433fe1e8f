"""Commands: reading the few lines that every POSIX shell reads alike, and the forms that a policy allows."""

import re
from typing import Any

from authz.formats.text import quoted
from authz.policy.checks import HOLDS, Setting, ValueCheck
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
_PLAIN_WORD = re.compile(r"(?! )[\w@%+=:,./ -]++(?<! )(?:[~^][\w./-]*+)*+")
_FLAG = re.compile(r"-[^ *]*(?:[= ]\*)?")
_NUMBER_FLAG = re.compile(r"-[0-9]+")
_ANY_NUMBER = "-<number>"
_RESERVED_WORDS = {
    *("case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for"),
    *("function", "if", "in", "select", "then", "time", "until", "while"),
}


def words_of(command: str) -> list[str] | None:
    """The program and its arguments, without their quotes. None unless it is one simple command of literal words."""
    if len(command) > limits.CHECKED_LIST_CHARACTERS:
        return None
    command = command.rstrip("\n")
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


def plain_words(argv: list[Any]) -> list[str] | None:
    """None if a word means something to a shell, since some servers that take a list look for `|` or `>` in it."""
    if not all(type(word) is str and _PLAIN_WORD.fullmatch(word) for word in argv):
        return None
    return argv if sum(map(len, argv)) <= limits.CHECKED_LIST_CHARACTERS else None


class Form:
    """A command that a policy allows. With None for `operands` it takes none. Raises ValueError if it is unsound."""

    def __init__(self, run: str, flags: list[str], operands: list[ValueCheck] | None) -> None:
        if (start := words_of(run)) is None:
            raise ValueError(f"{quoted(run)} is not one simple command. Write a program and its first arguments.")
        for flag in flags:
            if not _FLAG.fullmatch(flag):
                examples = f'-q, --depth=1, --depth=*, "-k *" or "{_ANY_NUMBER}"'
                raise ValueError(f"{quoted(flag)} is not one flag. Write it as in {examples}.")
        self._start, self._flags, self._operands = start, flags, operands
        self.demand = quoted(run) + (f", with flags among {quoted(flags, 300)}" if flags else "")
        if operands:
            self.demand += f", where each operand must {' and '.join(check.demand for check in operands)}"
        elif operands is not None:
            self.demand += ", with operands"

    def begins(self, words: list[str]) -> bool:
        return words[: len(self._start)] == self._start

    def fault(self, words: list[str], at: Setting) -> str:
        """Empty if the rest of the words fit. It names a word by its place, since the command may be redacted."""
        operands: list[str] = []
        awaits_value, flags_are_over = False, "--" in self._start
        for place, word in enumerate(words[len(self._start) :], len(self._start) + 1):
            if word.startswith("-"):
                if awaits_value or not self._lists(word):
                    return f"Word {place} is a flag that is not listed, in that very spelling."
                awaits_value, flags_are_over = f"{word} *" in self._flags, flags_are_over or word == "--"
            elif awaits_value:
                # After an operand or `--`, some programs read no more flags. Some read `@NAME` as a file of arguments.
                if operands or flags_are_over or word.startswith("@"):
                    return f"Word {place} cannot be a flag's value. Put flags first, and begin no value with @."
                awaits_value = False
            elif self._operands is not None and self._all_hold(word, at):
                operands.append(word)
            else:
                return f"Word {place} is an operand that is not allowed."
        return "" if self._all_hold(operands, at) else "It has too many operands."

    def _lists(self, flag: str) -> bool:
        if _NUMBER_FLAG.fullmatch(flag) and _ANY_NUMBER in self._flags:
            return True
        name, equals, _ = flag.partition("=")
        with_value = f"{name}=*" if equals else f"{name} *"
        return " " not in name and (flag in self._flags or with_value in self._flags)

    def _all_hold(self, value: str | list[str], at: Setting) -> bool:
        checks = (check for check in self._operands or () if check.kind.judges_lists == isinstance(value, list))
        return all(check.fit(value, at) is HOLDS for check in checks)
