"""The metrics of real processes, and the shipped rules and dashboard against them."""

import json
import re
import resource
import socket
import subprocess

import httpx
import pytest
import yaml

from rackwise import Client, Tenant, UnavailableError, job
from tests.monitoring.busy import JOB, TENANT, busy_rackwise
from tests.monitoring.scrapes import metrics_address, scrape_until
from tests.processes import Server, eventually, free_address, run_rackwise
from tests.programs import require_program
from tests.public_data import ROOT

pytestmark = pytest.mark.slow

MONITORING = ROOT / "deploy/monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
RULES = [
    rule for group in yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"] for rule in group["rules"]
]
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
# Only a secured process has a certificate. The last test here reads it.
NOT_WHEN_INSECURE = {"rackwise_certificate_left_seconds"}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    with busy_rackwise(tmp_path_factory.mktemp("busy")) as running:
        yield running


def promtool(*arguments, text=None):
    command = [require_program("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=MONITORING, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_grants_are_counted_once_and_refusals_by_reason(busy):
    found = busy.scrape
    assert found.by("rackwise_grants_total", "simulated", pool="default") == {"true": 2, "false": 1}
    assert found.by("rackwise_refusals_total", "reason") == {"MODEL_MISMATCH": 2}
    assert found.by("rackwise_endings_total", "reason") == {"RELEASED": 1}
    assert found.value("rackwise_call_duration_seconds_count", method="SchedulerService/Allocate") >= 8
    assert found.value("rackwise_call_errors_total", method="InventoryService/GetNode", code="NOT_FOUND") == 1


def test_the_queue_and_the_pool_are_as_the_jobs_left_them(busy):
    found = busy.scrape
    assert found.by("rackwise_allocations", "state") == {"active": 3, "evicting": 0, "releasing": 0}
    assert found.by("rackwise_queue_jobs", "pool") == {"default": 1}
    assert 0 < found.value("rackwise_queue_oldest_seconds") < 600
    assert found.value("rackwise_queue_wait_seconds_count") == 1
    assert found.by("rackwise_pool_gpus", "simulated") == {"true": 9, "false": 2}
    assert found.by("rackwise_pool_allocated_gpus", "simulated") == {"true": 5, "false": 1}


def test_power_is_given_by_domain_and_a_limit_only_where_there_is_one(busy):
    found = busy.scrape
    assert found.value("rackwise_power_used_watts", domain="rack:r1", level="rack", simulated="true") == 2800
    assert found.value("rackwise_power_used_watts", domain="rack:r3") == 0
    assert found.by("rackwise_power_limit_watts", "domain") == {"rack:r1": 2600, "rack:r2": 9000}
    assert found.by("rackwise_power_over_budget_watts", "domain") == {"rack:r1": 200, "rack:r2": 0}
    assert found.by("rackwise_power_alarms_total", "domain") == {"rack:r1": 1}
    assert found.by("rackwise_power_measured_watts", "domain") == {"pdu:p1": 777}
    assert found.by("rackwise_domain_held", "domain") == {"rack:r3": 1}
    assert found.by("rackwise_feed_down", "domain") == {"pdu:p2": 1}


def test_a_reading_that_a_card_does_not_give_is_absent(busy):
    found = busy.scrape
    assert found.by("rackwise_gpu_temperature_celsius", "node") == {"a": 2 * 41, "real": 88}
    assert found.by("rackwise_gpu_temperature_celsius", "simulated") == {"true": 2 * 41, "false": 88}
    assert found.by("rackwise_gpu_utilization_ratio", "node") == {"a": 2 * 0.25}
    assert found.by("rackwise_gpu_memory_used_bytes", "node") == {"a": 2 * 2 * 2**20}
    assert found.by("rackwise_gpu_throttled", "gpu") == {"GPU-hot": 1}


def test_silent_nodes_faulty_cards_and_verdicts_are_told_apart(busy):
    found = busy.scrape
    assert found.by("rackwise_nodes", "state") == {"ready": 5, "silent": 1}
    assert found.by("rackwise_node_silent", "node") == {"gone": 1}
    assert found.by("rackwise_gpus", "health") == {"healthy": 9, "unhealthy": 1, "unknown": 1}
    assert found.by("rackwise_gpu_faulty", "gpu", health="unhealthy") == {"GPU-sick": 1}
    assert found.value("rackwise_verdicts", verdict="failed", tier="none") == 1
    assert found.value("rackwise_verdicts", verdict="passed", tier="shared_key") >= 6
    assert found.by("rackwise_verdicts", "verdict", simulated="false") == {"none": 2}


def test_the_ledger_catches_up_with_every_store(busy):
    def has_caught_up(found):
        revisions = found.by("rackwise_store_revision", "store")
        return len(revisions) == 4 and revisions == found.by("rackwise_ledger_revision", "store")

    assert scrape_until(busy.address, has_caught_up).value("rackwise_ledger_open") == 1


def test_no_tenant_or_job_is_named(busy):
    assert TENANT not in busy.scrape.text
    assert JOB not in busy.scrape.text


def test_otlp_carries_the_same_counters_and_gauges(busy):
    def values():
        newest = busy.collector.newest
        grants, over = newest.get("rackwise.grants"), newest.get("rackwise.power.over_budget")
        points = (grants.sum.data_points, over.gauge.data_points) if grants and over else ()
        return [sum(point.as_int for point in each) for each in points]

    eventually(lambda: values() == [3, 200], 60)
    assert "Traceback" not in busy.server.output


def test_without_metrics_the_sdk_is_not_even_imported(busy):
    assert "opentelemetry.metrics" in busy.imported
    assert "opentelemetry.sdk" not in busy.imported


def test_the_manual_lists_exactly_the_metrics_and_the_alerts_that_there_are(busy):
    manual = (ROOT / "docs/metrics.md").read_text()
    served = set(re.findall(r"^# TYPE (\w+)", busy.scrape.text, re.MULTILINE)) | NOT_WHEN_INSECURE
    assert set(re.findall(r"^\| `(rackwise_\w+)`", manual, re.MULTILINE)) == served
    assert set(re.findall(r"^\| `(Rackwise\w+)`", manual, re.MULTILINE)) == {rule["alert"] for rule in RULES}


def test_every_metric_and_label_that_the_rules_and_the_dashboard_name_is_served(busy):
    labels_of = {name: {"instance", "job"} for name in (*busy.scrape.names(), *NOT_WHEN_INSECURE, "up")}
    for name, labels, _ in busy.scrape.samples:
        labels_of[name] |= labels.keys()
    uses = [(rule["expr"], rule["annotations"]["summary"]) for rule in RULES]
    uses += [(target["expr"], target["legendFormat"]) for target in TARGETS]
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        uses.append(
            (variable["query"], "{{" + re.fullmatch(r"label_values\(\w+, (\w+)\)", variable["query"])[1] + "}}")
        )
    for query, shown in uses:
        names = set(re.findall(r"\brackwise_\w+|^up\b", query))
        assert names, query
        assert names <= labels_of.keys(), query
        named = re.findall(r'(\w+)(?:=|=~|!=)"', query) + re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", shown)
        named += [label for group in re.findall(r"\bby \((.*?)\)", query) for label in group.split(", ")]
        assert set(named) <= set.intersection(*(labels_of[name] for name in names)), query


@pytest.mark.sdk
def test_promtool_passes_the_endpoint_the_settings_and_a_case_for_each_rule(busy):
    promtool("check", "metrics", text=busy.scrape.text)
    promtool("check", "config", "prometheus.yaml")
    promtool("check", "rules", "alerts.yaml")
    promtool("test", "rules", "alerts.test.yaml")
    cases = yaml.safe_load((MONITORING / "alerts.test.yaml").read_text())["tests"]
    judged = {(each["alertname"], "exp_alerts" in each) for case in cases for each in case["alert_rule_test"]}
    assert judged == {(rule["alert"], fires) for rule in RULES for fires in (False, True)}


@pytest.mark.sdk
def test_a_real_prometheus_has_data_for_every_panel_and_raises_the_alerts_that_are_due(busy, tmp_path):
    def ask(path, **query):
        try:
            answer = httpx.get(f"http://{address}/api/v1/{path}", params=query, timeout=60, trust_env=False)
        except httpx.ConnectError:
            assert prometheus.process.poll() is None, prometheus.output
            return None
        return (
            None if answer.status_code == httpx.codes.SERVICE_UNAVAILABLE else answer.raise_for_status().json()["data"]
        )

    def has_data(query):
        return (ask("query", query=query) or {}).get("result")

    settings = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yaml")],
        "scrape_configs": [{"job_name": "rackwise", "static_configs": [{"targets": [busy.address]}]}],
    }
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(settings))
    address, program = free_address(), [require_program("prometheus")]
    flags = ("--config.file=settings.yaml", "--storage.tsdb.path=data", f"--web.listen-address={address}")
    with Server(tmp_path / "prometheus.log", *flags, program=program) as prometheus:
        for target in TARGETS:
            query = target["expr"].replace("$__rate_interval", "5m").replace("offset 1m", "offset 1s")
            query = re.sub(r"\$(pool|node)", ".*", query).replace("$level", "rack")
            eventually(lambda query=query: has_data(query), 90, 0.2)
        due = {"NodeSilent", "GpuFaulty", "OverBudget", "FeedDown", "AttestationFailed"}
        eventually(lambda: due <= {each["labels"]["alertname"][8:] for each in ask("alerts")["alerts"]}, 60, 0.2)
        assert not [rule for group in ask("rules")["groups"] for rule in group["rules"] if rule["health"] == "err"]


def test_a_scheduler_without_views_reports_no_fleet_and_counts_a_commit_that_fails(tmp_path):
    arguments = ("--insecure", "--state", tmp_path / "state", "--server", free_address())
    listen = ("--listen", address := free_address(), "--metrics-listen", "127.0.0.1:0")
    with Server(tmp_path / "log", "serve", "scheduler", *arguments, *listen) as server:
        metrics = metrics_address(server)
        found = scrape_until(metrics, lambda found: found.value("rackwise_view_stale") == 3)
        assert found.by("rackwise_leader", "service") == {"scheduler": 1}
        assert found.value("rackwise_commit_failures_total") == 0
        assert not found.names() & {"rackwise_pool_gpus", "rackwise_power_used_watts", "rackwise_view_age_seconds"}

        with Client(address, insecure=True, retry_seconds=0) as client:
            with pytest.raises(UnavailableError, match="stale"):
                client.allocate(job("j"))
            usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, usual[1]))  # As if the disk were full.
            with pytest.raises(UnavailableError, match="could not be stored"):
                client.apply_tenants([Tenant(name="t")])
            scrape_until(metrics, lambda found: found.value("rackwise_commit_failures_total"))
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
        found = scrape_until(metrics, lambda found: found.value("rackwise_store_writable"))
        assert found.by("rackwise_refusals_total", "reason") == {"STALE_VIEW": 1}
        assert server.stop() == 0


def test_a_secured_process_reports_its_certificate(tmp_path):
    arguments = ("serve", "attestation", "--state", tmp_path / "state", "--listen", "127.0.0.1:0")
    environment = {"RACKWISE_METRICS_LISTEN": "127.0.0.1:0", "RACKWISE_SERVER": free_address()}
    with Server(tmp_path / "log", *arguments, environment=environment) as server:
        (name,) = NOT_WHEN_INSECURE
        found = scrape_until(metrics_address(server), lambda found: found.value(name))
    assert 29 < found.value(name, holder="service") / 86400 < 30.1


def test_an_address_that_is_taken_stops_the_start_and_names_the_flag(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = ("--listen", "127.0.0.1:0", "--metrics-listen", f"127.0.0.1:{taken.getsockname()[1]}")
        done = run_rackwise("up", "--state", tmp_path / "state", *listen)
    assert (done.returncode, "--metrics-listen" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not (tmp_path / "state").exists()
