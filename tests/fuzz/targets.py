"""What must hold for any bytes. Each target returns whether the parser took them."""

import contextlib
import email
import email.policy
import email.utils
import ipaddress
import json
import math
import ntpath
import posixpath
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from authz.client.policy import policy_sections
from authz.config.file import Config
from authz.formats import ijson
from authz.formats.times import format_duration, parse_duration
from authz.lint.hazards import find_hazards
from authz.policy import addresses
from authz.policy.globs import Files, Glob, Place, file_place, identifier_place
from authz.policy.placeholders import Lacking
from authz.policy.policy import Policy, UnsoundPolicy
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from authz.vocabulary.reasons import Denial
from tests.authz.deciding import scope_of
from tests.authz.sample import CONFIG, PINS
from tests.fuzz.oracles import naive_match, naive_seconds, walk

SCOPE = scope_of()


def text_of(data):
    return data.decode(errors="ignore")


def globs(data, _):
    """A glob, a line break, and a path below the root."""
    text, _, path = text_of(data).partition("\n")
    try:
        glob = Glob(text)
    except ValueError:
        return False
    place = file_place(f"/r/{path}", Files("/r"))
    if place is None or text.count("*") > 8:  # The naive matcher is exponential.
        return False
    try:
        matches, could_match = glob.matches(place, SCOPE), glob.could_match(place, SCOPE)
    except Lacking:
        return False
    assert could_match or not matches, "not_path lets through what path matches"
    if matches:
        shouted = file_place(f"/r/{path.encode().upper().decode()}", Files("/r"))
        assert glob.could_match(shouted, SCOPE), "not_path lets another case through"
    if "{" not in text:
        absolute = re.match("/|[A-Za-z]:/", text)
        wanted = [segment for segment in text.split("/") if segment not in ("", ".")]
        assert matches == naive_match(wanted, place.absolute if absolute else place.relative)
    return matches


def paths(data, _):
    """What we take for a plain path, the standard library must find nothing to resolve in."""
    text = text_of(data)
    if identifier := identifier_place(text):
        assert posixpath.normpath(f"/r/{text}") == f"/r/{text}"
        assert identifier == Place(tuple(text.split("/"))) and "\\" not in text and min(text) >= " "
    if posix := file_place(text, Files("/srv/p")):
        resolved = "/" + posixpath.normpath(text).lstrip("/")
        assert resolved == "/" + "/".join(posix.absolute)
        assert (posix.relative is not None) == (posixpath.commonpath([resolved, "/srv/p"]) == "/srv/p")
    windows = file_place(text, Files("C:\\Work", windows=True))
    if windows and windows.relative is not None:
        assert ntpath.normcase(ntpath.normpath(text)) == "\\".join(("c:", "work", *windows.relative))
    return bool(identifier or posix or windows)


def urls(data, bench):
    """Another parser may refuse a URL that we take, but must never find another host in it."""
    url = text_of(data)
    if (host := addresses.host_of(url)) is None:
        return False
    found = [bench.whatwg_host(url)]
    with contextlib.suppress(ValueError):
        found.append(urlsplit(url).hostname)
    for other in filter(None, found):
        assert _canonical(other.removesuffix(".")) == _canonical(host)
    return True


def _canonical(host):
    try:
        return ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host


def emails(data, _):
    address = text_of(data)
    if (domain := addresses.domain_of(address)) is None:
        return False
    header = email.message_from_string(f"To: {address}\n\n", policy=email.policy.default)["To"]
    assert [(each.addr_spec, each.domain.lower()) for each in header.addresses] == [(address, domain)]
    assert not header.defects
    assert email.utils.getaddresses([address]) == [("", address)]
    return True


def durations(data, _):
    text = text_of(data)
    try:
        seconds = parse_duration(text)
    except ValueError:
        seconds = None
    assert seconds == naive_seconds(text)
    if seconds and seconds < 10**9 * limits.DAY:
        assert parse_duration(format_duration(seconds)) == seconds
    return bool(seconds)


def i_json(data, _):
    """What we take, a second parser reads the same, and the log can store."""
    try:
        value = ijson.parse(data, limits.ARGUMENTS_BYTES)
    except Denial as denial:
        assert denial.cause.isprintable()
        return False
    assert value == msgspec.json.decode(data) == msgspec.json.decode(msgspec.json.encode(value))
    assert ijson.digest(ijson.parse(ijson.dump(value), limits.ARGUMENTS_BYTES)) == ijson.digest(value)
    for item, depth in walk(value):
        assert depth <= limits.NESTING_LEVELS
        assert type(item) is not int or abs(item) < 2**53
        assert type(item) is not float or math.isfinite(item)
    json.loads(data.decode(), object_pairs_hook=_assert_distinct_keys)
    return True


def _assert_distinct_keys(pairs):
    assert len(dict(pairs)) == len(pairs)


def config(data, bench):
    """From the file to a compiled policy. Nothing may escape but a message with the file and the line."""
    path = bench.folder / "capgate.yaml"
    path.write_bytes(data)
    try:
        loaded = Config(path)
        try:
            policy = Policy(json.loads(ijson.dump(policy_sections(loaded)).decode()), PINS)
        except UnsoundPolicy as unsound:
            raise loaded.error(unsound.problems) from None
    except ConfigError as error:
        for line in str(error).split("\n"):
            assert re.match(rf"{re.escape(str(path))}:[0-9]+: ", line) and line.isprintable()
        return False
    list(find_hazards(policy))
    for profile in policy.profiles:
        for tool in policy.tools_of(profile):
            policy.rules_for(profile, tool)
    return True


class Target(NamedTuple):
    check: Callable
    seeds: list[str]
    """Inputs that the parser takes."""
    words: list[str]
    """Pieces worth splicing in."""


_IN_PATHS = ["/", "\\", ".", "..", "\0", "\n", " ", ":", "~1", "\uff0f", "\u200b", "\u0301", "\u0323", "\u212a", "ß"]
_EVERY_RULE = """\
version: 1
forbid: [{name: n, tools: ["web/*"], when: "args.to.matches('a') && now > timestamp('2030-01-01T00:00:00Z')"}]
issuers: {capgate: {profiles: [p]}}
profiles:
  p:
    ttl: 5m
    tools:
      web/send: &send
        args:
          to: [{any_of: [{host: ["*.a.example"]}, {email_domain: [b.example]}]}, {pattern: 'a.*', otherwise: ask}]
      web/fetch:
        <<: *send
        args: {id: {not_path: ["**/{ticket}*"], none_of: [1.5, true, "{context.a}"], max_length: 9}}
"""

TARGETS = {
    "globs": Target(
        globs,
        [
            "public/**\npublic/a/b",
            "**/.env*\nsrc/.env",
            "*/a*b*c/**/d\nx/abbc/d",
            "/r/{ticket}/*\nT-1/é",
            "*.pem\na.pem",
        ],
        [*_IN_PATHS, "*", "**/", "./", "{context.star}", "{context.up}", "{principal}", "a"],
    ),
    "paths": Target(paths, ["public/a.txt", "/srv/p/a/b", "/srv/p2", "c:\\work\\a"], [*_IN_PATHS, "/srv/p", "C:/"]),
    "urls": Target(
        urls,
        ["https://a.example/b?c#d", "http://A.b.example.:8080", "https://[2001:db8::1]/", "http://192.0.2.1/"],
        ["@", "\\", "/", "#", "?", ":", ".", "%2e", "\t", "xn--", "0x", "0", "[", "]", "\u3002", "\u212a", "b.example"],
    ),
    "emails": Target(
        emails,
        ["a@b.example", "first.last+tag@Sub.B.example", "o'neil@b.example"],
        ["@", ",", ";", "<", ">", '"', "(", ")", "%", "!", "=?utf-8?q?a=40?=", "\n", " ", ".", "\\", "c.example"],
    ),
    "durations": Target(durations, ["45s", "1h30m", "1d 2h 3m 4s"], [*"dhms09 .-\n", "\u0663", "999999999"]),
    "ijson": Target(
        i_json,
        ['{"a": [1, -2.5e3, true, null], "b": {"c": "\\ud83d\\ude00 é"}}', "[9007199254740991]", "[" * 64 + "]" * 64],
        [*'[]{},:"\\', '"a":1,', "\\ud800", "\\uDC00", "\\u0061", "NaN", "1e999", "1e16", "-0", "\ufeff", "\0"],
    ),
    "config": Target(
        config,
        [CONFIG, _EVERY_RULE, "version: 1\n"],
        [
            *"[]{},'\"\t\r\0\x1b\x85\u2028\ufeff",
            *(": ", "- ", "? ", "\n  ", "&a ", "*a ", "<<: ", "!", "!!", "!<%ff> ", "|\n", "---\n", "%TAG ! %c0%80\n"),
            *("\\ud800", "\\U00110000", "\\e", "null", "1e9", "{ticket}", "any_of: ", "when: ", "9" * 20),
        ],
    ),
}
