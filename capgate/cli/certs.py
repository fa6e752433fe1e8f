"""`capgate certs`: a small CA, for those who have no PKI."""

import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from authz.config.file import DEFAULT_CONFIG, Config, named_config
from authz.formats.certificates import CERTIFICATE_SECONDS, parse_serial
from authz.formats.ijson import JsonObject
from authz.formats.roles import DEFAULT_DOMAIN, Role
from authz.formats.text import quoted
from authz.formats.times import format_duration
from authz.vocabulary.errors import ConfigError, Refused
from capgate.cli.options import config_path_option, coroutine, duration, json_option
from capgate.cli.output import print_fields, print_json, print_result, print_table
from capgate.operator.certificates import NAME_THE_CA, Certificate, CertificateFolder

_PATH = click.Path(path_type=Path)
_ttl_option = click.option(
    "--ttl", type=duration, default=format_duration(CERTIFICATE_SECONDS), metavar="DURATION", show_default=True
)


def _folder_option(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `folder`. The config only says where it is, and need not exist yet."""

    @config_path_option
    @click.option("--dir", "directory", type=_PATH, help="The CA's folder. Default: certs/ beside the config.")
    @functools.wraps(command)
    def with_folder(config_path: str | None, directory: Path | None, **arguments: Any) -> None:
        beside_config = (named_config(config_path) or DEFAULT_CONFIG).parent / "certs"
        command(folder=CertificateFolder(directory or beside_config), **arguments)

    return with_folder


@click.group()
def certs() -> None:
    """Make and revoke certificates for mutual TLS."""


@certs.command()
@click.option("--domain", default=DEFAULT_DOMAIN, show_default=True, help="The trust domain in each URI name.")
@json_option
@_folder_option
def init(folder: CertificateFolder, domain: str, as_json: bool) -> None:
    """Make a CA."""
    folder.create_authority(domain)
    text = f"Made a CA. Every host gets {folder.ca_cert}; {folder.ca_key} stays here.\n"
    text += "Next: capgate certs issue authz --host NAME"
    print_result(as_json, {"ca": str(folder.ca_cert), "key": str(folder.ca_key), "domain": domain}, text)


@certs.command()
@click.argument("role", type=click.Choice([role.value for role in Role]))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--host", "hosts", multiple=True, help="For authz: a DNS name or IP address that clients dial.")
@_ttl_option
@click.option("--out", type=_PATH, metavar="STEM", help="Write STEM.pem and STEM.key. Default: ROLE-NAME in --dir.")
@json_option
@_folder_option
def issue(
    folder: CertificateFolder,
    role: str,
    names: tuple[str, ...],
    hosts: tuple[str, ...],
    ttl: int,
    out: Path | None,
    as_json: bool,
) -> None:
    """Make a key and a certificate.

    NAME is the person for an approver, admin or auditor, the issuer for a launcher, and any name for a deployer or
    the console. For a tool server, give each server that it may ask for.
    """
    if (role == Role.AUTHZ) != bool(hosts):
        raise click.UsageError("The role authz needs --host for each name that clients dial. No other role takes it.")
    if not names and role != Role.AUTHZ:
        raise click.UsageError("Give a NAME: the person, a launcher's issuer, or a tool server's servers.")
    certificate, key = folder.issue(Role(role), names or (role,), hosts, ttl, out)
    described = folder.describe(certificate) | {"key": str(key)}
    if as_json:
        print_json(described)
        return
    print_fields(described | {"renewed": None})
    click.echo(
        "\nIn its holder's config, with the paths that these files have on its host:\n\nauthz:\n  address: HOST:PORT"
    )
    for name, path in (("ca", folder.ca_cert), ("cert", certificate.path), ("key", key)):
        click.echo(f"  {name}: {json.dumps(path.absolute().as_posix(), ensure_ascii=False)}")


@certs.command()
@click.argument("files", nargs=-1, type=_PATH)
@_ttl_option
@click.option("--if-expires-within", "within", type=duration, metavar="DURATION", help="Leave the others as they are.")
@json_option
@_folder_option
def renew(folder: CertificateFolder, files: tuple[Path, ...], ttl: int, within: int | None, as_json: bool) -> None:
    """Renew certificates in place, with their keys unchanged. Running processes take them up.

    With no FILES: all that this CA has issued and not revoked, wherever it wrote them.
    """
    _require_authority(folder)
    named = [Certificate.read(file) for file in files]
    chosen = named or folder.renewable()
    due = [each for each in chosen if within is None or each.peer.expires < time.time() + within]
    _report([folder.describe(folder.renew(each, ttl)) for each in due], as_json, "Nothing is due for renewal.")


@certs.command("list")
@click.option("--all", "everything", is_flag=True, help="Expired ones too.")
@json_option
@_folder_option
def list_certificates(folder: CertificateFolder, everything: bool, as_json: bool) -> None:
    """List what this CA has issued."""
    _require_authority(folder)
    in_use = {each.peer.serial: each for each in folder.current()}
    shown = [in_use.get(each.peer.serial, each) for each in folder.issued if everything or not each.expired]
    _report([folder.describe(each) for each in shown], as_json, "No certificates. See `capgate certs issue`.")


@certs.command()
@click.argument("certificate", metavar="FILE|SERIAL")
@json_option
@_folder_option
@coroutine
async def revoke(folder: CertificateFolder, certificate: str, as_json: bool) -> None:
    """Shut a certificate out of authz for good, with every renewal of it that the CA's folder knows."""
    from authz.client import embedded
    from authz.v1 import operator_pb2 as pb

    serial, given = _identify(certificate)
    family = folder.sharing_key_with(serial)
    if any(each.peer.identity.role == Role.AUTHZ for each in (*given, *family)):
        raise Refused(
            "That is the certificate of authz itself, and clients read no revocation list. "
            "If its key is lost, move to a new CA: `capgate certs init --dir NEW`."
        )
    serials = list(dict.fromkeys([serial, *(each.peer.serial for each in family if not each.expired)]))
    config = Config(click.get_current_context().params["config_path"])
    async with embedded.connect(config) as connection:
        # The caller's own certificate goes last, since nothing can be revoked with it afterwards.
        own = Certificate.read(tls.cert).peer.serial if (tls := connection.endpoint.tls) else None
        for value in sorted(serials, key=lambda value: value == own):
            await connection.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_CERTIFICATE, value=value))
    for each in family:
        folder.mark_revoked(each)
    print_result(as_json, {"revoked": serials}, "\n".join(f"Revoked certificate {value}." for value in serials))
    if not family:
        click.echo(
            f"{folder.path} has no record of it, so any renewal of it is still accepted. "
            "If `capgate certs` issued it, run this again with --dir naming the CA's folder.",
            err=True,
        )


def _identify(text: str) -> tuple[str, list[Certificate]]:
    if os.path.exists(text):  # noqa: PTH110 - Path's version raises on a name that is too long
        certificate = Certificate.read(Path(text))
        return certificate.peer.serial, [certificate]
    try:
        return parse_serial(text), []
    except ValueError:
        raise ConfigError(
            f"{quoted(text)} is no file, and no serial number in hex. See `capgate certs list`."
        ) from None


def _require_authority(folder: CertificateFolder) -> None:
    if not folder.ca_cert.exists():
        raise ConfigError(f"{folder.path} holds no CA. {NAME_THE_CA}")


def _report(described: list[JsonObject], as_json: bool, if_empty: str) -> None:
    if as_json:
        print_json(described)
    else:
        columns = ("role", "names", "state", "expires", "serial", "file")
        rows = (each | {"state": f"{each['state']} (renewed)"} if each["renewed"] else each for each in described)
        print_table(columns, ([each[column] for column in columns] for each in rows), if_empty)
