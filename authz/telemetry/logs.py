"""The services' log: one JSON object a line, on stderr."""

import json
import logging

from authz.formats.times import format_time


class JsonFormatter(logging.Formatter):
    """A record with `extra={"fields": {...}}` is an event, which its message names. Any other is prose."""

    def format(self, record: logging.LogRecord) -> str:
        line = {"time": format_time(record.created), "level": record.levelname.lower()}
        if (fields := getattr(record, "fields", None)) is None:
            line |= {"event": "message", "logger": record.name, "message": record.getMessage()}
        else:
            line |= {"event": record.getMessage(), **fields}
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in ("capgate", "tool_server"):
        logging.getLogger(name).setLevel(logging.INFO)
