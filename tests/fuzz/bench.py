"""What the targets need beside their input."""

from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.fuzz.oracles import whatwg_parser


class Bench(ExitStack):
    """Each part is set up on first use."""

    @cached_property
    def folder(self):
        return Path(self.enter_context(TemporaryDirectory(prefix="capgate-fuzz-")))

    @cached_property
    def whatwg_host(self):
        return self.enter_context(whatwg_parser())
