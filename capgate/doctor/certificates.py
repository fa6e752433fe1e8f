"""The certificates that a config names: when they end, and whether they cover its servers."""

import time
from collections.abc import Iterator
from pathlib import Path

from authz.client.own_certificate import require_servers_named
from authz.client.settings import authz_settings, configured_endpoint
from authz.config.file import Config
from authz.formats.values import value_at
from authz.vocabulary import limits
from authz.vocabulary.errors import ConfigError
from capgate.doctor.diagnosis import Diagnosis, failure
from tool_server.settings import server_settings

_WARNING_SECONDS = 14 * limits.DAY
_RENEW = "Renew it where its CA is, with `capgate certs renew` or your own PKI. Running processes take the new file up."
_NEW_CA = "Make a new CA with `capgate certs init --dir NEW`, and issue every certificate again."


def check_certificates(config: Config) -> Iterator[Diagnosis]:
    try:
        settings = authz_settings(config)
        for key, file, fix in (
            ("authz.cert", settings.cert, _RENEW),
            ("authz.ca", settings.ca, _NEW_CA),
            ("http.cert", value_at(config.data, ("http", "cert")), _RENEW),
        ):
            if isinstance(file, str):
                yield _expiry(key, config.resolve(config.expand(file)), fix)
        if endpoint := configured_endpoint(config):
            require_servers_named(endpoint, server_settings(config))
    except ConfigError as error:
        yield failure("certificate", error, "Check `authz:` and its files. `capgate certs issue` makes a certificate.")


def _expiry(key: str, path: Path, fix: str) -> Diagnosis:
    from cryptography import x509

    check = f"certificate {key}"
    try:
        ends = [each.not_valid_after_utc for each in x509.load_pem_x509_certificates(path.read_bytes())]
    except (OSError, ValueError):
        return Diagnosis(check, "fail", f"{path} cannot be read as a certificate in PEM.", f"Check `{key}`.")
    # Any one of several CAs may be the one in use, whereas a chain needs all of its links.
    end = max(ends) if key == "authz.ca" else min(ends)
    left, when = end.timestamp() - time.time(), f"{end:%Y-%m-%d %H:%M} UTC"
    if left <= 0:
        return Diagnosis(check, "fail", f"{path} expired on {when}.", fix)
    if left < _WARNING_SECONDS:
        return Diagnosis(check, "warning", f"{path} expires soon, on {when}.", fix)
    return Diagnosis(check, "ok", f"{path} is valid until {when}.")
