"""The whole config as one model, for `policy check` and the JSON Schema. Each package reads only its own sections."""

from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from authz.client.settings import AuthzSettings
from authz.config.model import ONE_OR_MANY, Model
from authz.formats.ijson import JsonObject
from authz.formats.times import format_duration
from authz.identity.settings import IdentitySettings
from authz.policy.model import Forbid, Issuer, Profile
from authz.server.notifier import NotifySettings
from authz.server.webhook import WebhookSettings
from authz.store import AuditSettings
from authz.telemetry.settings import TelemetrySettings
from capgate.console.settings import ConsoleSettings
from launcher.relay.provider import ModelSettings
from launcher.service.settings import LauncherSettings
from launcher.signers import SignerSettings
from tool_server.http.settings import HttpSettings
from tool_server.settings import ServerSettings


def _section(description: str) -> Any:
    return Field(None, description=description)


class ConfigDocument(Model):
    """capgate.yaml. Every section but `version` may be left out."""

    version: Literal[1] = Field(description="The version of this format.")
    include: Annotated[list[str], ONE_OR_MANY] | None = _section("Further files of policy, by name or by glob.")
    env_file: str | None = _section("A file of NAME=value lines, for ${NAME}.")

    servers: dict[str, ServerSettings] | None = _section("The MCP servers behind the guard, by name.")
    http: HttpSettings | None = _section("How `serve tools` listens.")

    principals: dict[str, dict[str, Any]] | None = _section("Attributes of principals, for conditions.")
    profiles: dict[str, Profile] | None = _section("What a session may do, by profile.")
    forbid: list[Forbid] | None = _section("Rules that deny, over every profile.")
    issuers: dict[str, Issuer] | None = _section("Which issuer may sign for which profiles. Left out: any for any.")

    signer: SignerSettings | None = _section("The issuer's name, and where its private keys are.")
    model: ModelSettings | None = _section("The model endpoint that agents reach through the relay.")

    identity: IdentitySettings | None = _section("The company's OIDC provider, and what its tokens say of a person.")
    launcher: LauncherSettings | None = _section("How `serve launcher` listens, and the back ends that it serves.")
    console: ConsoleSettings | None = _section("How `serve console` listens, and its client at the provider.")

    authz: AuthzSettings | None = _section("Where authz is, and this process's credentials. Left out: embedded.")
    store: str | None = _section("sqlite:PATH or postgresql://USER@HOST/DATABASE.")
    audit: AuditSettings | None = _section("How the audit log is written.")
    webhook: WebhookSettings | None = _section("Where requests for approval, and their ends, are announced.")
    notify: NotifySettings | None = _section("How a person is told of a new request for approval.")
    telemetry: TelemetrySettings | None = _section("Metrics and traces.")


class _AsWritten(GenerateJsonSchema):
    """Describes the file, where the models describe what is read from it."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # None stands for a key that is left out.

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        default = described.pop("default", None)
        if type(default) is int and described.get("type") == "string":
            default = default and format_duration(default)
        return described | {"default": default} if default or default is False else described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema() -> JsonObject:
    schema = ConfigDocument.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "Capgate's config"}
