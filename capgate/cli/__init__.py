"""The `capgate` command. Each noun is a module, imported only when it is called."""

import errno
import importlib
import sys
from typing import Any

import click

from authz.system.collector import collect_less_often
from authz.vocabulary.errors import CapgateError

# By heading: name -> (module.attribute, summary). The summaries are here so that --help imports nothing.
COMMANDS = {
    "Start": {
        "demo": ("demo.demo", "See the whole story on sample data."),
        "init": ("init.init", "Write a config, from an example or from an MCP client's servers."),
        "pin": ("pin.pin", "Review and record the servers' tool definitions."),
        "login": ("login.login", "Log in to a server that needs OAuth."),
        "logout": ("login.logout", "Forget a server's login."),
        "doctor": ("doctor.doctor", "Check the tools, the sandbox and the model endpoint."),
    },
    "Run agents": {
        "run": ("run.run", "Run an agent in a session."),
        "connect": ("connect.connect", "Inside `run`: the session's tools, as MCP on stdio."),
        "mcp": ("mcp.mcp", "A session as an MCP server on stdio."),
        "token": ("token.token", "Mint and inspect tokens."),
        "experiment": ("experiment.experiment", "Put a model to clean and poisoned tasks."),
    },
    "Oversee": {
        "approvals": ("approvals.approvals", "Approve or reject the calls that wait."),
        "console": ("console.console", "Approvals, sessions and the log in a browser."),
        "sessions": ("sessions.sessions", "See what each session did."),
        "audit": ("audit.audit", "Search, verify and export the log."),
        "policy": ("policy.policy", "Check, test, explain and apply the policy."),
    },
    "Operate": {
        "serve": ("serve.serve", "Run authz, a shared tool server, the launcher or the console."),
        "keys": ("keys.keys", "List, rotate and revoke signing keys."),
        "revoke": ("revoke.revoke", "End sessions now."),
        "unblock": ("revoke.unblock", "Lift a `revoke --block`."),
        "certs": ("certs.certs", "Make and revoke certificates for mutual TLS."),
        "store": ("store.store", "Upgrade the store, move it to PostgreSQL, or start afresh."),
    },
}
_TARGETS = {name: target for group in COMMANDS.values() for name, (target, _) in group.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_TARGETS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name not in _TARGETS:
            return None
        module, attribute = _TARGETS[cmd_name].split(".")
        return getattr(importlib.import_module(f"capgate.cli.{module}"), attribute)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, group in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{name:10}", summary) for name, (_, summary) in group.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except CapgateError as error:
            click.echo(str(error), err=True)
            ctx.exit(error.exit_code)
        except UnicodeEncodeError as error:
            raise click.UsageError(f"{error.object[:80]!a} is not valid Unicode. Type it in UTF-8.") from None
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            click.echo(f"{error.filename or 'The output'} cannot be written: the disk is full. Make room.", err=True)
            sys.stdout = None  # Or Python would try to flush it again, and fail aloud.
            ctx.exit(1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--config", metavar="FILE", help="The config. Default: $CAPGATE_CONFIG, else ./capgate.yaml.")
@click.version_option(package_name="capgate")
def cli(config: str | None) -> None:
    """Capgate decides what an AI agent's tool calls may do, where the model cannot reach."""


def main() -> None:
    collect_less_often()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # A console may not be UTF-8.
    cli(prog_name="capgate", windows_expand_args=False)
