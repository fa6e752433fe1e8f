"""Certificates are renewed wherever they are, and the services go on."""

import asyncio
import shutil
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from authz.client import DecisionClient
from authz.formats.certificates import parse_peer
from authz.v1 import operator_pb2 as pb
from authz.v1.decision_pb2 import ListToolsRequest
from authz.vocabulary.reasons import Outcome
from tests.operator.service import connect, running_service
from tests.support.authz import check_request
from tests.support.cli import capgate, capgate_json
from tests.support.programs import free_port
from tests.support.waiting import eventually


def test_renew_finds_what_was_issued_into_other_folders(tmp_path):
    ca = ("--dir", "pki/ca/internal")
    capgate(tmp_path, "certs", "init", *ca)
    for name in ("bob", "carol"):
        (tmp_path / "pki" / name).mkdir()
        capgate(tmp_path, "certs", "issue", "approver", name, "--ttl", "2d", "--out", f"pki/{name}/tls", *ca)
    shutil.rmtree(tmp_path / "pki/carol")  # It was handed over.
    renew = ("certs", "renew", "--if-expires-within", "30d")

    files = {each["names"][0]: tmp_path / each["file"] for each in capgate_json(tmp_path, *renew, *ca)}

    assert (files["bob"], files["carol"].parent) == (tmp_path / "pki/bob/tls.pem", tmp_path / "pki/ca/internal")
    assert capgate_json(tmp_path, *renew, *ca) == []
    shutil.copy(tmp_path / "pki/ca/internal/ca.pem", tmp_path / "pki/bob")
    assert "--dir" in capgate(tmp_path, *renew, "--dir", "pki/bob", status=2).stderr


async def test_an_open_stream_moves_to_a_new_certificate_and_no_call_fails(service):
    config, token = service.credential("gains", "tool-server", ["notes"]), await service.authz.mint()
    service.credential("next", "tool-server", ["notes", "crm"])
    certs = service.folder / "certs"
    old = parse_peer((certs / "gains.pem").read_bytes()).serial
    async with connect(config) as connection:
        client = DecisionClient(connection)

        def calls():
            return [asyncio.ensure_future(client.check(check_request(token, "notes/read", {}))) for _ in range(20)]

        decisions = await asyncio.gather(*calls())
        for suffix in ("pem", "key"):  # Between the two, the files are no pair.
            under_way = calls()
            await asyncio.sleep(0)
            shutil.copy(certs / f"next.{suffix}", certs / f"gains.{suffix}")
            decisions += await asyncio.gather(*under_way, *calls())
        await service.authz.operator.Revoke(pb.RevokeRequest(target=pb.TARGET_CERTIFICATE, value=old))
        decisions += await asyncio.gather(*calls())
        await client.report(decisions[0].id, Outcome.DONE)
        client.close()

    assert {decision.reason for decision in decisions} == {"allowed"}
    assert (await service.authz.audit(id=decisions[-1].id))[0]["caller"] == "tool-server/notes,crm"


async def test_metrics_show_what_expires_what_waits_and_what_was_refused(tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def scrape():
        families = text_string_to_metric_families(httpx2.get(f"http://{address}/metrics", trust_env=False).text)
        return {(each.name, *sorted(each.labels.values())): each.value for f in families for each in f.samples}

    async with running_service(tmp_path, telemetry={"metrics": address}) as service:
        assert scrape()["capgate_oldest_waiting_request_seconds",] == 0
        await service.ask("notes/send")
        await service.authz.connection.decisions.ListTools(ListToolsRequest(token="forged"))
        await eventually(lambda: scrape()["capgate_oldest_waiting_request_seconds",] > 0)
        metrics = scrape()

    assert metrics["capgate_refusals_total", "token_invalid"] == 1
    for file, labels in [("authz", ("authz", "authz")), ("tools", ("notes", "tool-server"))]:
        expires = parse_peer(Path(tmp_path, "certs", f"{file}.pem").read_bytes()).expires
        assert metrics["capgate_certificate_expiry_timestamp_seconds", *labels] == expires
