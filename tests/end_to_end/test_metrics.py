import re

from rackwise import Budget, Client, job
from tests.processes import Server, eventually

FLEET = "nodes: [{name: n, gpus: 1, model: H100-80GB, labels: {rack: r1}}]"


def test_a_domain_over_its_budget_is_exported_as_a_metric(tmp_path):
    (fleet := tmp_path / "fleet.yaml").write_text(FLEET)
    arguments = ("up", "--simulate", fleet, "--state", tmp_path / "state", "--listen", "127.0.0.1:0", "--insecure")
    with Server(tmp_path / "up.log", *arguments, environment={"OTEL_METRICS_EXPORTER": "console"}) as server:
        with Client(server.wait_ready().address) as client:
            client.allocate(job("j"))
            client.apply_budgets([Budget(domain="rack:r1", cap_watts=500)])
            eventually(lambda: next(client.list_domains()).use.HasField("alarm"))
        assert server.stop() == 0
    exported = re.findall(r'"name": "(rackwise\.power\.\w+)".*?"domain": "(.+?)".*?"value": (\d+)', server.output, re.S)
    assert sorted(exported) == [
        ("rackwise.power.alarms", "rack:r1", "1"),
        ("rackwise.power.over_budget", "rack:r1", "200"),
    ]
