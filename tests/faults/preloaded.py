"""The fork server imports this, and so does once what every process that it forks would do at its start."""

import gc
import importlib

from authz.config.model import Model

_MODULES = (
    *("authz.client", "authz.server.serve", "authz.server.announcer", "authz.store.postgres"),
    *("capgate.cli.serve", "capgate.cli.store", "capgate.console.serving"),
    *("launcher.service.serving", "launcher.tool_service", "tool_server.desk.source", "tool_server.http.serving"),
    *("anyio._backends._asyncio", "httpcore2", "pytest", "truststore", "uvloop"),
)


def _build_validators(model):
    """The config's models put this off until they are first used."""
    for subclass in model.__subclasses__():
        subclass.model_rebuild()
        _build_validators(subclass)


for name in _MODULES:
    importlib.import_module(name)
_build_validators(Model)
gc.freeze()  # Otherwise a child's first collection would touch, and so copy, all the memory that it shares.
