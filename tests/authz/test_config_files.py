"""A config as people save it loads the same as a clean one, or gets a message with file, line and cause."""

import pytest

from authz.client.policy import policy_sections
from authz.config.file import Config, UnsetVariable
from authz.policy.model import PolicyDocument
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError

CLEAN = """\
version: 1
principals:
  Zoë: {department: 支援}
profiles:
  support:
    tools:
      desk/read_document:
        args:
          path: {one_of: [no, 12:30, 2026-01-01, "007", 1.5, 10, true]}
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "my folder" / "capgate.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        config = Config(path)
        config.validate(PolicyDocument, policy_sections(config))
        return config

    return load


SAVED = {
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "markers": f"---\n{CLEAN}...\n",
    "trailing blanks": CLEAN.replace("\n", " \t\n"),
    "tab after colon": CLEAN.replace("version: ", "version:\t"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_the_same_however_it_was_saved(load, saved):
    assert load(SAVED[saved]).data == load(CLEAN).data


def test_no_value_is_retyped(load):
    listed = load(CLEAN).data["profiles"]["support"]["tools"]["desk/read_document"]["args"]["path"]["one_of"]
    assert list(map(repr, listed)) == ["'no'", "'12:30'", "'2026-01-01'", "'007'", "1.5", "10", "True"]


def test_anchors_and_merges(load):
    config = load("version: 1\nprofiles:\n  a: &a {ttl: 1m, tools: {}}\n  b: {<<: *a, ttl: 2m}\n")
    assert config.data["profiles"]["b"] == {"ttl": "2m", "tools": {}}


BOMB = "version: 1\na0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FAULTS = [
    (CLEAN + "        aproval: required\n", 10, 'Did you mean "approval"?'),
    (CLEAN + "        approval:\n", 10, "no value"),
    (CLEAN + "        approval: yes\n", 10, "Write `required`"),
    (CLEAN + "        args: {}\n", 10, "stands twice in one map, first on line 8"),
    (CLEAN + "    ttl: 300\n", 10, "not a duration"),
    (CLEAN + "    ttl: 2h\n", 10, "The limit is 1h"),
    (CLEAN + "    budget: {calls: '5'}\n", 10, "Expected a whole number"),
    (CLEAN + "issuers:\n", 10, "has no value"),
    (CLEAN + "profile: {}\n", 10, 'Did you mean "profiles"?'),
    (CLEAN + "---\nforbid: []\n", 11, "second document"),
    (CLEAN.replace("  support", "\tsupport"), 5, "tab"),
    (CLEAN.replace("  support", "\u00a0\u00a0support"), 5, "no-break"),
    (CLEAN.replace('"007"', "007"), 9, "text or a number"),
    (CLEAN.replace('"007"', "9007199254740993"), 9, "text or a number"),
    (CLEAN.replace('"007"', "\u201c007\u201d"), 9, "curly quotes"),
    (CLEAN.replace('"007"', "**/a"), 9, "quote"),
    (CLEAN.replace('"007"', '"C:\\Users"'), 9, "single quotes"),
    (CLEAN.replace('"007"', "!!python/name:os.system x"), 9, "tag"),
    (CLEAN.replace('"007"', "\x1b"), 9, "control character"),
    (CLEAN.replace('"007"', "[" * 100), 9, "nested deeper"),
    (CLEAN.replace("支援", "x").encode("cp1252"), 3, "Save the file as UTF-8"),
    (CLEAN.replace("version: 1", "version: 2"), 1, "Upgrade Capgate"),
    (CLEAN.replace("version: 1", "version: true"), 1, "version: 1"),
    ("", 1, "version: 1"),
    (BOMB, 19, "fewer aliases"),
]


@pytest.mark.parametrize(("content", "line", "cause"), FAULTS, ids=[row[2] for row in FAULTS])
def test_a_fault_has_file_line_and_cause(load, content, line, cause):
    with pytest.raises(ConfigError) as raised:
        load(content)
    assert f"capgate.yaml:{line}: " in str(raised.value)
    assert cause in str(raised.value)


def test_a_huge_file_is_refused_unread(load):
    with pytest.raises(ConfigError, match="too large"):
        load(b"#" * (limits.CONFIG_BYTES + 1))


def test_variables_come_from_the_environment_and_then_the_env_file(load, monkeypatch):
    config = load("version: 1\nenv_file: secrets.env\n")
    config.env_file.write_bytes("export A=file\r\nB='${A} x'\r\n".encode("utf-16"))
    monkeypatch.setenv("A", "shell")
    assert config.expand("${A}/${B}/$A") == "shell/${A} x/$A"
    with pytest.raises(UnsetVariable, match="NOT_THERE"):
        config.expand("${NOT_THERE}")
