"""Windows is not tested, but what it imports can be."""

import subprocess
import sys

SCRIPT = """
import importlib, pkgutil, sys, types
import capgate.cli, launcher.agents.pi_rpc, launcher.relay.server, launcher.sandbox.start, tool_server.deferred

for command in pkgutil.iter_modules(capgate.cli.__path__, "capgate.cli."):
    importlib.import_module(command.name)
for name, module in sorted(sys.modules.items()):
    if name.partition(".")[0] in ("authz", "capgate", "launcher", "tool_server"):
        used = {value.__name__ for value in vars(module).values() if isinstance(value, types.ModuleType)}
        fenced = b"\\nassert sys.platform" in open(module.__file__, "rb").read()
        if fenced or used & {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"}:
            print(name)
"""


def test_no_command_imports_a_unix_only_module_but_through_platform():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split() == ["authz.system.platform"]
