"""The `launcher:` section."""

from authz.config.listener import ListenSettings
from authz.config.model import Model, Text


class ClientSettings(Model):
    secret: Text
    profiles: list[Text]


class LauncherSettings(ListenSettings):
    clients: dict[str, ClientSettings] = {}
    """The back ends that may ask for tokens, by name."""
