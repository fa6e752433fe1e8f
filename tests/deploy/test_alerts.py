"""deploy/prometheus/alerts.yaml: each rule fires on its fault alone, and reads a metric that exists."""

import json
import re
import subprocess

import httpx2
import yaml

from authz.formats.roles import Role
from capgate.operator.certificates import CertificateFolder
from tests.deploy.compose import DEPLOY
from tests.faults.cluster import running_cluster
from tests.faults.desk import CONFIG
from tests.support.programs import program
from tool_server.desk.definitions import DEFINITIONS

FILE = DEPLOY / "prometheus" / "alerts.yaml"
[RULES] = [group["rules"] for group in yaml.safe_load(FILE.read_text())["groups"]]
DAY = 86400

SERIES = {
    # alert: (series, its values a minute apart when all is well, and in the fault)
    "CapgateServiceDown": ('up{job="capgate-authz"}', "1x30", "0x30"),
    "CapgateStoreDown": ("capgate_store_up", "1x30", "0x30"),
    "CapgateAuthzUnreachable": ("capgate_authz_up", "1x30", "0x30"),
    "CapgateCallsUnavailable": ('capgate_tool_calls_total{reason="unavailable"}', "0+1x30", "0+100x30"),
    "CapgateDecisionsSlow": ('capgate_decision_seconds_bucket{le="0.1"}', "0+1000x30", "0+500x30"),
    "CapgateCertificateExpiring": ("capgate_certificate_expiry_timestamp_seconds", f"{30 * DAY}x30", f"{2 * DAY}x30"),
    "CapgateKeyNotRotated": ("capgate_active_key_age_seconds", f"{8 * DAY}x30", f"{30 * DAY}x30"),
    "CapgateRequestWaiting": ("capgate_oldest_waiting_request_seconds", "600x30", f"{DAY}x30"),
    "CapgateCredentialsRefused": ('capgate_refusals_total{reason="revoked"}', "0+1x30", "0+600x30"),
    "CapgateOutcomesUnknown": ('capgate_outcomes_total{outcome="unknown"}', "3x30", "3x25 4x4"),
}
TRAFFIC = [
    'capgate_tool_calls_total{reason="allowed"}',
    'capgate_decision_seconds_bucket{le="1"}',
    'capgate_decision_seconds_bucket{le="+Inf"}',
]


def scenario(fault):
    values = {series: bad if alert == fault else good for alert, (series, good, bad) in SERIES.items()}
    values |= dict.fromkeys(TRAFFIC, "0+1000x30")
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "30m",
        "exp_samples": [{"labels": f'{{alertname="{fault}"}}', "value": 1}] if fault else [],
    }
    series = [{"series": name, "values": each} for name, each in values.items()]
    return {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}


def test_each_alert_fires_on_its_own_fault_and_none_while_all_is_well(tmp_path):
    tests = [scenario(fault) for fault in (None, *(rule["alert"] for rule in RULES))]
    (tmp_path / "tests.yaml").write_text(json.dumps({"rule_files": [str(FILE)], "tests": tests}))
    done = subprocess.run([program("promtool"), "test", "rules", tmp_path / "tests.yaml"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


async def test_the_rules_read_only_metrics_that_the_services_have():
    config = CONFIG.replace("1m}", "1m, ca: certs/ca.pem, cert: certs/authz.pem, key: certs/authz.key}")
    config += 'telemetry: {metrics: "127.0.0.1:0"}\n'
    async with running_cluster(config=config, pins={"desk": DEFINITIONS}) as cluster:
        certificates = CertificateFolder(cluster.folder / "certs")
        certificates.create_authority("capgate")
        certificates.issue(Role.AUTHZ, ["authz"], ["127.0.0.1"], DAY, None)
        on_tls = await cluster.add("tls", "serve", "authz", "--listen", "127.0.0.1:0").start()
        tools = await cluster.add("tools", "serve", "tools", "--listen", "127.0.0.1:0").start()
        addresses = [each.events("metrics")[-1]["address"] for each in (on_tls, tools)]
        pages = "".join(httpx2.get(f"http://{each}/metrics", trust_env=False, timeout=60).text for each in addresses)
    kinds = dict(re.findall(r"^# TYPE (\w+) (\w+)", pages, re.M))
    served = {f"{name}_bucket" if kind == "histogram" else name for name, kind in kinds.items()}
    used = {name for rule in RULES for name in re.findall(r"capgate_\w+", rule["expr"])}
    assert used and used <= served
