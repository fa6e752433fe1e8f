"""The `console:` section."""

from authz.config.listener import ListenSettings
from authz.config.model import Text


class ConsoleSettings(ListenSettings):
    url: Text
    """Where people reach `serve console`. The webhook links to it."""
    client_id: Text
    """The console's client at the identity provider. authz takes only ID tokens that were issued to it."""
    client_secret: Text | None = None
