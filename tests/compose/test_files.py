"""What the compose files and the Dockerfile promise, and running them as processes cannot show."""

import json
import tomllib

import pytest
import yaml

from tests.compose.project import IMAGE, ROOT, STANDBYS, image_environment, instruction, resolved


@pytest.fixture(scope="module", params=[(), (STANDBYS,)], ids=["alone", "standbys"])
def services(request):
    return resolved(*request.param)


def mounting(services, volume):
    """Each service that has it, and whether it can write there."""
    return {
        name.removesuffix("-2"): not mount.get("read_only")
        for name, service in services.items()
        for mount in service.get("volumes", ())
        if mount["source"] == volume
    }


@pytest.mark.container
def test_keys_passwords_and_join_tokens_reach_only_those_that_need_them(services):
    invitations = dict.fromkeys(["invite-services", "invite-simulated", "invite-gpu"], False)
    assert mounting(services, "attestation") == {"attestation": True} | invitations
    readers = {"postgres", "attestation", "inventory", "facility", "scheduler"}
    assert mounting(services, "password") == {"password": True} | dict.fromkeys(readers, False)
    on_network = {name.removesuffix("-2") for name, each in services.items() if "database" in each.get("networks", ())}
    assert on_network == readers
    for member in ("inventory", "facility", "scheduler", "console", "simulated", "gpu"):
        assert mounting(services, member) == {member: True}
        assert [name for name, writes in mounting(services, f"join-{member}").items() if not writes] == [member]
    for service in services.values():
        assert not [key for key in service.get("environment", ()) if key.endswith(("PASSWORD", "TOKEN", "INSECURE"))]


@pytest.mark.container
def test_ports_are_on_loopback_unless_asked_and_the_database_has_none(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)
    assert "ports" not in services["postgres"]
    for service in services.values():
        if "--listen" in (service["command"] or ()):
            port = int(service["command"][-1].removeprefix("0.0.0.0:"))
            assert [each["target"] for each in service["ports"]] == (
                [port] if service["command"][0] == "console" else [port, port + 100]
            )


@pytest.mark.container
def test_publishing_opens_the_services_under_their_public_name_and_leaves_the_traces_on_loopback():
    services = resolved(STANDBYS, PUBLISH_ON="192.0.2.1", PUBLIC_NAME="head.example.com")
    assert services.pop("jaeger")["ports"][0]["host_ip"] == "127.0.0.1"
    console = services.pop("console")
    assert (console["ports"][0]["host_ip"], console["command"][1:3]) == (
        "192.0.2.1",
        ["--tls-name", "head.example.com"],
    )
    published = {name: each for name, each in services.items() if "ports" in each}
    assert len(published) == 8
    for name, service in published.items():
        assert {port["host_ip"] for port in service["ports"]} == {"192.0.2.1"}
        assert json.loads(service["environment"]["RACKWISE_TLS_NAMES"]) == [name, "head.example.com"]


@pytest.mark.container
def test_only_the_gpu_node_is_root_and_every_other_volume_starts_as_the_images_users(services):
    assert instruction("USER") == "10001:10001"
    assert [name for name, each in services.items() if "user" in each or "cap_add" in each] == ["gpu"]
    owned = instruction("RUN").partition("--owner 10001")[2].split()
    for service in (each for each in services.values() if each["image"] == IMAGE):
        assert {mount["target"] for mount in service["volumes"] if mount["type"] == "volume"} <= set(owned)
    assert image_environment() == {"RACKWISE_STATE": "/var/lib/rackwise"}


@pytest.mark.container
def test_only_the_gpu_node_has_a_device_rule_which_a_reload_of_systemd_keeps(services):
    rules = {name: each["device_cgroup_rules"] for name, each in services.items() if "device_cgroup_rules" in each}
    assert rules == {"gpu": ["c *:* rwm"]}


@pytest.mark.container
def test_prometheus_scrapes_every_process_that_serves_metrics_and_stays_on_loopback():
    services = resolved(STANDBYS, profiles=("monitoring",), PUBLISH_ON="192.0.2.1")
    listens = {name: each.get("environment", {}).get("RACKWISE_METRICS_LISTEN") for name, each in services.items()}
    (job,) = yaml.safe_load((ROOT / "deploy/monitoring/prometheus.yaml").read_text())["scrape_configs"]
    (standbys,) = job["dns_sd_configs"]
    targets = {*job["static_configs"][0]["targets"], *(f"{name}:{standbys['port']}" for name in standbys["names"])}
    assert targets == {listen.replace("0.0.0.0", name) for name, listen in listens.items() if listen}
    assert [port["host_ip"] for port in services["prometheus"]["ports"]] == ["127.0.0.1"]


@pytest.mark.container
def test_without_a_profile_there_is_no_node():
    assert not [name for name, each in resolved(profiles=()).items() if "node" in (each["command"] or ())]


def test_the_build_is_sent_all_that_the_package_needs_and_nothing_else():
    everything, *rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if line[0] != "#"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {each.partition("/")[0] for each in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]}
    needed |= {"pyproject.toml", "constraints.txt", project["project"]["readme"], *project["project"]["license-files"]}
    needed |= {"scripts/build_backend.py", "scripts/build_shim.py"}
    assert (everything, {rule[1:] for rule in rules if rule[0] == "!"}) == ("*", needed)
