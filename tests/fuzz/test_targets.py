"""The fuzz targets without coverage guidance: their seeds, seeded edits of those, and every input that once failed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.bench import Bench
from tests.fuzz.targets import TARGETS

_PRINCIPAL = "version: 1\nprincipals:\n  a:\n"

FINDINGS = {
    "a backslash in a name hid it from not_path": ("globs", "*.pem\na\\b.pem", True),
    "so did a full-width slash": ("globs", "*/secret\na\uff0fb/secret", True),
    "so did a folder with an invisible name": ("globs", "*/secret\n\u200b/secret", True),
    "so did marks that normalising reorders": ("globs", "*\u0323\na\u0301\u0323", True),
    "a drive after a slash is not that drive": ("paths", "\\c:\\work\\a", False),
    "a number is an address": ("urls", "http://0/", False),
    "a leading zero is octal": ("urls", "http://0300.0.2.1/", False),
    "an address in hexadecimal": ("urls", "http://192.0.2.0x1./", False),
    "an escape in a tag": ("config", "version: 1\na: !<%ed%a0%80> x", False),
    "an escape in a directive": ("config", "%TAG ! %c0%80\n---\nversion: 1", False),
    "aliases nest without end": (
        "config",
        _PRINCIPAL + "    k0: &a0 [1]\n" + "".join(f"    k{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 1200)),
        False,
    ),
    "aliases repeat a long text": ("config", f"{_PRINCIPAL}    k: &a {'x' * 200_000}\n    l: [{'*a,' * 1000}]", False),
    "digits took quadratic time": ("config", f"{_PRINCIPAL}    k: {'1' * 300_000}x", True),
    "a long condition overflowed the stack": (
        "config",
        f"version: 1\nforbid: [{{name: a, when: '1{'+1' * 30_000} > 1'}}]",
        False,
    ),
}


@pytest.fixture(scope="module")
def bench():
    with Bench() as bench:
        yield bench


@st.composite
def edited_seeds(draw, target):
    text = draw(st.sampled_from(target.seeds))
    for _ in range(draw(st.integers(1, 4))):
        start, cut = draw(st.integers(0, len(text))), draw(st.integers(0, 3))
        text = text[:start] + draw(st.sampled_from(target.words) | st.text(max_size=2)) + text[start + cut :]
    return text.encode()


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_are_taken_so_the_oracles_run(name, bench):
    target = TARGETS[name]
    assert [seed for seed in target.seeds if not target.check(seed.encode(), bench)] == []


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=200)
@given(data=st.data())
def test_edited_seeds(name, bench, data):
    TARGETS[name].check(data.draw(edited_seeds(TARGETS[name])), bench)


@pytest.mark.parametrize("finding", FINDINGS)
def test_findings(finding, bench):
    name, text, is_taken = FINDINGS[finding]
    assert TARGETS[name].check(text.encode(), bench) is is_taken
