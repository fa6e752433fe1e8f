"""What `init --from` tells the user."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from authz.formats.text import quoted
from authz.formats.tools import is_reserved
from authz.formats.values import value_at
from capgate.setup.client_entry import entry_lines
from capgate.setup.clients import ClientFile
from capgate.setup.destination import DestinationConfig
from capgate.setup.entries import Server
from capgate.setup.importing import Imported
from capgate.setup.relocation import WORK_FOLDER
from capgate.setup.treatment import Treatment, grantable, treatment
from capgate.yamltext import string_literal

COLUMNS = ("server", "allowed", "approval", "withheld", "prefix")

# By the capability that a server announces.
_LOSSES = {
    ("completions",): "completions of arguments",
    ("resources", "subscribe"): "subscriptions to resources",
    ("logging",): "log messages",
    ("tasks",): "tasks",
}
_LOST_BY_ALL = (
    "No server can ask the client's model (sampling), ask you a question (elicitation) or learn the client's folders "
    "(roots). Servers do not announce whether they use these."
)


def as_json(imported: Imported, client: ClientFile, destination: DestinationConfig) -> dict[str, Any]:
    return {
        "files": [*map(str, imported.files)],
        "servers": [_summary(server, imported) for server in imported.servers],
        "entries": [
            entry._asdict() | {"text": "\n".join(entry_lines(client, entry.json))} for entry in imported.entries
        ],
        "notes": _general_notes(imported),
        "undo": _undo(imported, client, destination) if imported.files else None,
    }


def table_rows(imported: Imported) -> list[list[Any]]:
    summaries = (_summary(server, imported) for server in imported.servers if not server.problem)
    return [[summary[column] for column in COLUMNS] for summary in summaries]


def remarks(imported: Imported) -> Iterator[str]:
    for server in imported.servers:
        if server.needs_login:
            yield from f"{server.name} is in the config, with no grants yet: {server.problem}".split("\n")
        elif server.problem:
            yield from f"Left out {server.name}: {server.problem}".split("\n")
        if server.ignored and (server.needs_login or not server.problem):
            yield f"Not carried over from {server.name}: {', '.join(map(quoted, server.ignored))}."
        yield from (f"{server.name}: {note}" for note in _notes(server))
        if losses := _losses(server):
            yield f"{server.name} loses: {', '.join(losses)}."
        for tool, kind, why in dict.fromkeys((tool, t.kind, t.why) for _, tool, t in _treatments(server, imported)):
            if why:
                yield f"{server.name}/{tool} {'asks' if kind == 'approval' else 'is withheld'} because {why}."
    if any(treated.unbounded for server in imported.servers for *_, treated in _treatments(server, imported)):
        yield "To stop a read-only tool from asking, bound its arguments as the comment above it shows."
    yield from _general_notes(imported)


def next_steps(imported: Imported, client: ClientFile, destination: DestinationConfig) -> Iterator[str]:
    named = _config_flag(destination)
    steps = [[f"Review {destination.path}."]]
    if imported.entries:
        steps.append([f"Keep a copy of {client.path}, edit it as below, and restart the client."])
    for entry in imported.entries:
        replaced = ", ".join(map(quoted, entry.replaces))
        if entry.new_path:
            path = string_literal(entry.new_path)
            change = [f"take out {replaced}. Capgate's entry cannot find a new program, so set its PATH to:", path]
        elif entry.is_listed:
            change = [f"take out {replaced}. Capgate's entry stays as it is."]
        else:
            change = [
                f"put this in place of {replaced}:" if replaced else "put this:",
                *entry_lines(client, entry.json),
            ]
        first = (
            f"Under the project {entry.project}, {change[0]}" if entry.project else change[0][0].upper() + change[0][1:]
        )
        steps[-1] += ["", first, *change[1:], ""]
    if waiting := [server.name for server in imported.servers if server.needs_login]:
        again = f"  $ capgate init --from {shlex.quote(str(client.path.absolute()))} --add {named}"
        logins = (f"  $ capgate login {name} {named}" for name in waiting)
        steps.append(["Log in, and then have the grants drafted:", *logins, again])
    steps.append(["Approve calls as they come:", f"  $ capgate approvals watch {named}"])
    for number, (first, *rest) in enumerate(steps, 1):
        yield from [f"{number}. {first}", *rest]
    yield from ["", _undo(imported, client, destination)]


def _config_flag(destination: DestinationConfig) -> str:
    """The commands are typed days later, in a terminal that is in some other folder."""
    return f"--config {shlex.quote(str(destination.path.absolute()))}"


def _undo(imported: Imported, client: ClientFile, destination: DestinationConfig) -> str:
    added = [each for each in imported.servers if each.needs_login or not each.problem]
    logouts = [
        f"run `capgate logout {each.name} {_config_flag(destination)}`, "
        for each in added
        if each.settings.get("oauth")
    ]
    start = f"To undo this, {''.join(logouts)}put your copy of {client.path} back, and"
    if destination.exists:
        return f"{start} delete from {destination.path} what was added for {', '.join(each.name for each in added)}."
    folder = destination.path.parent
    text = f"{start} delete {destination.path}, {destination.lock_path} and {folder / '.capgate'}."
    if any(server.work_folder for server in imported.servers):
        text += f" {folder / WORK_FOLDER} holds what the servers have saved."
    return text


def _treatments(server: Server, imported: Imported) -> list[tuple[str, str, Treatment]]:
    """For each profile that has the server, and each of its tools: their names, and what the draft does."""
    members = [(profile, each) for profile, servers in imported.profiles.items() for each in servers]
    ours = [(profile, each) for profile, each in members if each.name == server.name]
    return [(profile, tool, treatment(each, tool)) for profile, each in ours for tool in grantable(each)]


def _summary(server: Server, imported: Imported) -> dict[str, Any]:
    """The counts are those of the first profile that has the server."""
    treatments = _treatments(server, imported)
    counts = Counter(treated.kind for profile, _, treated in treatments if profile == treatments[0][0])
    return {
        "server": server.name,
        "allowed": counts["allowed"],
        "approval": counts["approval"],
        "withheld": counts["withheld"],
        "prefix": server.settings.get("prefix"),
        "ignored_keys": server.ignored,
        "problem": server.problem,
        "needs_login": server.needs_login,
        "loses": _losses(server),
        "reasons": [
            {"profile": profile, "tool": tool, "treatment": treated.kind, "why": treated.why}
            for profile, tool, treated in treatments
            if treated.why
        ],
        "notes": _notes(server),
    }


def _losses(server: Server) -> list[str]:
    return [loss for keys, loss in _LOSSES.items() if value_at(server.capabilities, keys) not in (None, False)]


def _general_notes(imported: Imported) -> list[str]:
    return [*imported.notes, *([_LOST_BY_ALL] if imported.entries else [])]


def _notes(server: Server) -> list[str]:
    notes = [*server.notes, *server.switches.notes]
    if reserved := [name for name in grantable(server) if is_reserved(name, server.tools[name])]:
        notes.append(f"Beside its tools, the counts include its grants for {', '.join(reserved)}.")
    if paths := server.settings.get("paths"):
        roots = paths["root"] if isinstance(paths["root"], str) else ", ".join(paths["root"])
        notes.append(f"Its path arguments reach only {roots}. To widen that, edit `paths.root`.")
    if server.holds_config:
        notes.append(
            "It can reach the folder that holds Capgate's keys and secrets. Arguments that name them are refused, "
            "but the config is safer in a folder that no server is given."
        )
    return notes
