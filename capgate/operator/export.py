"""Records as JSON Lines, and as CSV that a spreadsheet will not run."""

import csv
import io
import json
import unicodedata
from collections.abc import Iterable
from typing import Any

from authz.formats.text import visible, visible_json
from authz.v1 import operator_pb2 as pb
from capgate.operator.records import UNREADABLE, body_of, entry_of, outcome_of

VERSION = 1
COLUMNS = (
    *("time", "kind", "id", "session", "principal", "tool", "arguments", "effect", "reason", "outcome"),
    *("action", "actor", "chain", "seq", "hash"),
)
"""After them comes `more`, with the record's other fields as JSON."""
CSV_HEADER = ("\ufeff" + ",".join([*COLUMNS, "more"]) + "\r\n").encode()
"""Without the byte order mark, Excel would not read UTF-8."""


def json_lines(records: Iterable[pb.AuditRecord]) -> bytes:
    """`body` comes last, as the very bytes that were hashed, so that an export can be verified without Capgate."""
    lines = []
    for record in records:
        body = body_of(record)
        place = {"version": VERSION, "chain": record.chain, "seq": record.seq, "hash": record.hash}
        place |= {"seal": record.seal} if record.seal else {}
        head = json.dumps(place | {"outcome": outcome_of(record, body)}, separators=(",", ":"))
        one_line = body["kind"] != UNREADABLE and b"\n" not in record.body_json
        lines.append(
            b'%s,"body":%s}\n' % (head[:-1].encode(), record.body_json if one_line else json.dumps(body).encode())
        )
    return b"".join(lines)


def csv_rows(records: Iterable[pb.AuditRecord]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    for record in records:
        entry = entry_of(record)
        cells = [entry.pop(name, None) for name in COLUMNS]
        writer.writerow(map(_cell, [*cells, entry or None]))
    return text.getvalue().encode()


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        # A spreadsheet that splits at semicolons would start a cell after one. The JSON stays the same value.
        return visible_json(value).replace(";", "\\u003b")
    text = visible(value).replace(";", "\\u003b")
    # Full-width signs start a formula too.
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip().startswith(("=", "+", "-", "@")) else text
