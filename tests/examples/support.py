import os
import subprocess

from tests.support.cli import capgate_json
from tests.support.programs import node_package, peer_environment, program


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false"]
    command = [program("git"), "-C", folder, *settings, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def make_repository(folder):
    git(folder, "init")
    git(folder, "add", "--force", ".")
    git(folder, "commit", "-m", "Add the sample")


def path_with_servers():
    """PATH, as it is once the examples' servers are installed."""
    node_programs = node_package("@modelcontextprotocol/server-filesystem").parents[1] / ".bin"
    return os.pathsep.join([os.environ["PATH"], str(node_programs), str(peer_environment("popular-servers"))])


def changed_pins(folder):
    """Pins every tool, and gives those that were pinned otherwise before."""
    changes = capgate_json(folder, "pin", "--yes")["changes"]
    return [change["tool"] for change in changes if change["pinned"]]


def snapshot(folder):
    """Every name below `folder`, with a file's content."""
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def decision_of(result):
    decision = result.meta["capgate/decision"]
    return decision["effect"], decision["reason"]
