"""Which mounts a sandbox gets, and which it is refused."""

import logging
import os
import tempfile
from pathlib import Path

from authz.config.file import Config
from authz.config.sandbox import Sandbox
from authz.formats.ijson import JsonObject
from authz.formats.text import visible
from authz.vocabulary.errors import ConfigError
from launcher.sandbox import programs, support
from launcher.sandbox.hiding import hidden_paths
from launcher.sandbox.job import Job
from launcher.sandbox.layout import Layout, Mount, Route, follow, untrusted_link
from launcher.sandbox.tracked import warn_of_tracked
from tool_server.files.private import agent_writable_paths, private_paths, trusted_paths

log = logging.getLogger(__name__)


def layout_for(config: Config, settings: Sandbox, job: Job, user: support.User) -> tuple[Layout, list[Path]]:
    """Gives the layout, and the real paths of the mounts that the settings or the job name."""
    written, changeable = [*map(config.resolve, settings.write)], agent_writable_paths(config)
    by_others = [path for path in changeable if path not in written]
    # Code and certificates that Capgate trusts are not secret, so they are left out only of writable mounts.
    own_writable = [follow(path).real for path in written]
    exposed = [path for path in trusted_paths(config) if any(map(follow(path).real.is_relative_to, own_writable))]
    layout = Layout([*private_paths(config), *exposed, *job.private], user.uid, by_others)
    wanted = [(path, True) for path in written]
    wanted += [(path, False) for path in (*map(config.resolve, settings.read), *job.read)]
    changeable, named = [follow(path).real for path in changeable], []
    for path, writable in wanted:
        route = layout.add(path, writable)
        _check_mountable(path, route, changeable)
        named.append(route.real)
    for path in job.own:
        layout.add(path, writable=True)
    for path in (*programs.system(settings.shares_network), *programs.capgate_itself()):
        layout.add(path)
    layout.hidden = hidden_paths(config, settings.hide, named)
    warn_of_tracked(layout.hidden, named)
    return layout, named


def _check_mountable(path: Path, route: Route, changeable: list[Path]) -> None:
    if not path.exists():
        raise ConfigError(visible(f"{path} is to be mounted in the sandbox, but does not exist. Make it first."))
    real, links = route
    for link in links:
        if any(map(link.is_relative_to, changeable)):
            raise untrusted_link(link)
    # A read-only mount does not stop a connection, and these hold the sockets of other sessions and services.
    shared = ("/run", "/tmp", tempfile.gettempdir(), os.environ.get("XDG_RUNTIME_DIR") or "/run")
    kernel = ("/proc", "/sys", "/dev")
    if any(Path(folder).resolve().is_relative_to(real) for folder in shared) or any(map(real.is_relative_to, kernel)):
        raise ConfigError(
            visible(f"{path} would open the host's sockets or devices to the sandbox. Mount a narrower folder.")
        )


def frozen_among(steps: list[Mount], layout: Layout) -> set[Path]:
    frozen = {step.path for step in steps if step.kind == "frozen" and step.path not in layout.hidden}
    for folder in sorted(path for path in frozen if layout.mounts.get(path)):
        log.warning(
            "%s holds Capgate's own files, so the sandbox can change what is in it, but add nothing at its top.",
            visible(str(folder)),
        )
    return frozen


def describe_mounts(layout: Layout, named: list[Path], job: Job) -> JsonObject:
    own = {path.resolve() for path in job.own}
    rest = [path for path in layout.mounts if path not in named and path not in own]
    hidden: JsonObject = {"hidden": len(layout.hidden)} if layout.hidden else {}
    return hidden | {
        "read": sorted({str(path) for path in named if not layout.mounts[path]}),
        "write": sorted({str(path) for path in named if layout.mounts[path]}),
        "system": sorted(str(path) for path in rest if not any(above in rest for above in path.parents)),
    }
