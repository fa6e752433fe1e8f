"""RE2, whose matching takes linear time whatever the pattern."""

from typing import Any

import re2

from authz.vocabulary import limits


def compile_regex(pattern: str, ignore_case: bool = False, memory: int = 8 * limits.MIB) -> Any:
    """Raises ValueError, whose message quotes the pattern."""
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    options.case_sensitive, options.max_mem = not ignore_case, memory
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0]
        raise ValueError(cause.decode(errors="replace") if isinstance(cause, bytes) else cause) from None
