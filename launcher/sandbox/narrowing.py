"""The sandbox of a sub-agent, which gets only the access that each of its ancestors has."""

import ipaddress
import os
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path

from authz.config.sandbox import Sandbox


def narrowest(sandboxes: list[Sandbox], resolve: Callable[[str], Path]) -> Sandbox:
    """`sandboxes` are a session's own, then those of its ancestors up to the root."""

    def real(name: str) -> Path:
        return Path(os.path.realpath(resolve(name)))

    def among(name: str, names: Iterable[str]) -> bool:
        return real(name) in map(real, names)

    own, *above = sandboxes
    mounted = [name for name in own.read + own.write if all(among(name, each.read + each.write) for each in above)]
    write = [name for name in own.write if all(among(name, each.write) for each in above)]
    # A read-only part of a writable mount takes access away, so it holds whichever sandbox names it.
    writable = set(map(real, write))
    guarded = [name for each in sandboxes for name in each.read if any(map(real(name).is_relative_to, writable))]
    return reduce(_with_common_network, sandboxes).model_copy(
        update={
            "read": list(dict.fromkeys([*(name for name in mounted if name not in write), *guarded])),
            "write": write,
            "hide": _hidden_by_any(sandboxes),
            "user": sandboxes[-1].user,
        }
    )


def _hidden_by_any(sandboxes: list[Sandbox]) -> list[str]:
    """An exception is kept only if every sandbox that hides anything makes it, so none can lift another's glob."""
    lists = [each.hide for each in sandboxes if each.hide]
    globs = dict.fromkeys(glob for hide in lists for glob in hide)
    return [glob for glob in globs if not glob.startswith("!") or all(glob in hide for hide in lists)]


def _with_common_network(child: Sandbox, parent: Sandbox) -> Sandbox:
    if parent.network is True:
        return child
    if child.network is True:
        return child.model_copy(update={"network": parent.network, "private_ranges": parent.private_ranges})
    hosts = [
        str(theirs if ours.covers(theirs) else ours)
        for ours in child.destinations
        for theirs in parent.destinations
        if ours.covers(theirs) or theirs.covers(ours)
    ]
    ranges = [
        str(ours if ours.prefixlen > theirs.prefixlen else theirs)
        for ours in map(ipaddress.ip_network, child.private_ranges)
        for theirs in map(ipaddress.ip_network, parent.private_ranges)
        if ours.network_address in theirs or theirs.network_address in ours
    ]
    return child.model_copy(update={"network": list(dict.fromkeys(hosts)), "private_ranges": ranges})
