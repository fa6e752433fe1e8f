"""Asking the person at the terminal."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click

from authz.system import platform


def confirm(question: str, default: bool = False, err: bool = True) -> bool:
    """Raises click.Abort at Ctrl-C or at the end of the input. Keys typed before the question do not answer it."""
    platform.discard_typed_input()
    with _interruptible():
        return click.confirm(question, default, err=err)


@contextmanager
def _interruptible() -> Iterator[None]:
    """A prompt blocks the event loop, so the loop's own handler of Ctrl-C could not act."""
    try:
        task = asyncio.current_task()
    except RuntimeError:  # No loop is running.
        task = None
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if task and task.cancelling():
            raise asyncio.CancelledError  # The loop took a Ctrl-C a moment ago.
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
