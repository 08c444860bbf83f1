"""Pods get their GPUs through a real API server, scheduler and claim controller."""

import asyncio
import json
import shutil
import ssl
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import httpx
import pytest
import trustme

from rackwise import Budget, Client, Pool, Quota, RefusedError, Tenant, job
from rackwise.facts.kubernetes import CLAIM, DRIVER, device_name
from rackwise.v1.allocation_pb2 import ALLOCATION_STATE_ACTIVE, ALLOCATION_STATE_EVICTING
from rackwise.v1.job_pb2 import SHARING_MODE_MIG, SHARING_MODE_MPS, WORKLOAD_CLASS_BATCH
from rackwise_kubernetes.api import CLAIMS, connect
from rackwise_kubernetes.asks import POD, POD_UID
from rackwise_kubernetes.cluster import Mirror
from rackwise_server.suite.settings import SuiteSettings
from tests.kubernetes.site import MANIFESTS, TAINT, claim_spec
from tests.processes import eventually

pytestmark = [pytest.mark.kubernetes, pytest.mark.slow]

SHAPES = {
    "whole": {"models": ["H100"]},
    "pair": {"count": 2, "models": ["H100"], "class": "batch"},
    "quarter": {"compute": 0.25, "models": ["H100"]},
    "by-memory": {"memory": "10Gi", "models": ["H100"]},
    "mig-small": {"mig": "1g.10gb", "models": ["H100"]},
    "mig-large": {"mig": "3g.40gb"},
    "external": {"compute": "125m", "external": True, "models": ["H100"]},
    "spread": {"mig": "small", "spreadGroup": "web", "models": ["H100"]},
    "sliced": {"timeSliceMs": 20, "models": ["H100"]},
    "declared": {"watts": 750, "models": ["H100"]},
}
BOUND = {"fieldSelector": "spec.nodeName!="}


def mixed(space, count):
    for name, shape in SHAPES.items():
        space.template(name, **shape)
    return {f"{shape}-{index}": shape for index, shape in zip(range(count), cycle(SHAPES), strict=False)}


def on(*names):
    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(names)}]}]
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    }


def assert_in_step(space, names):
    """Each pod has one allocation, is on its node, and has its devices in its claim. No card is promised twice."""
    space.all_bound(len(names))
    eventually(lambda: space.holders() == sorted(names))
    pods, claims = space.pods(), {each["metadata"]["uid"]: each for each in space.claims().values()}
    compute, allocations = Counter(), space.allocations()
    assert len(allocations) == len(pods) == len(names)
    for allocation in allocations:
        (shard,), marks = allocation.shards, allocation.job.annotations
        pod, status = pods[marks[POD].partition("/")[2]], claims[marks[CLAIM]]["status"]
        assert (allocation.state, allocation.job.tenant) == (ALLOCATION_STATE_ACTIVE, space.name)
        assert pod["spec"]["nodeName"] == shard.node
        assert pod["metadata"]["annotations"]["rackwise.io/allocation"] == allocation.id
        assert pod["metadata"]["annotations"]["rackwise.io/devices"] == ",".join(each.uuid for each in shard.devices)
        assert [each["uid"] for each in status["reservedFor"]] == [pod["metadata"]["uid"]]
        results = [
            (each["driver"], each["pool"], each["device"]) for each in status["allocation"]["devices"]["results"]
        ]
        assert results == [(DRIVER, shard.node, device_name(each.uuid)) for each in shard.devices]
        for device in shard.devices:
            compute[device.uuid] += device.compute_milli
    assert max(compute.values()) <= 1000
    return {each.job.annotations[POD].partition("/")[2]: each for each in allocations}


def as_scheduler(site, identity="rackwise-kube-scheduler-tls"):
    context = ssl.create_default_context(cafile=site.folder / "rackwise-kube-scheduler-tls/ca.crt")
    if isinstance(identity, str):
        context.load_cert_chain(site.folder / identity / "tls.crt", site.folder / identity / "tls.key")
    elif identity:
        identity.configure_cert(context)
    return httpx.Client(base_url=f"https://{site.bridge_address}", verify=context, trust_env=False, timeout=60)


def test_200_mixed_pods_are_bound_where_rackwise_says_though_the_bridge_is_killed_midway(site, space):
    pods = mixed(space, 200)
    first = dict(list(pods.items())[:100])
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(space.many, first)
        space.all_bound(40)
        site.kill_bridge()
        creating.result()
    before = {each.job.annotations[POD].partition("/")[2]: each for each in space.allocations()}
    bound = sorted(space.pods(**BOUND))
    deleted, finished, evicted = bound[:3]
    space.delete(deleted)
    space.set_phase(finished, "Succeeded")
    space.set_phase(evicted, "Running")
    space.client.force_release(before[evicted], reason="while nobody looked")
    site.start_bridge()
    space.many({name: shape for name, shape in pods.items() if name not in first})

    assert "while nobody looked" in space.told(evicted, "RackwiseEviction")
    assert eventually(lambda: space.get(evicted)["metadata"].get("deletionGracePeriodSeconds")) == 1
    eventually(lambda: not {deleted, finished} & set(space.holders()))
    assert "deletionTimestamp" not in space.get(finished)["metadata"]
    for name in (deleted, finished, evicted):
        if name != deleted:
            space.delete(name)
        space.pod(name, template=pods[name])
    granted = assert_in_step(space, pods)

    assert all(granted[name].id == before[name].id for name in bound[3:])
    of_shape = {shape: [granted[name] for name in pods if pods[name] == shape] for shape in SHAPES}
    devices = {shape: [d for each in own for d in each.shards[0].devices] for shape, own in of_shape.items()}
    assert len(devices["pair"]) == 40
    assert {each.job.workload_class for each in of_shape["pair"]} == {WORKLOAD_CLASS_BATCH}
    assert {(each.mode, each.compute_milli) for each in devices["quarter"]} == {(SHARING_MODE_MPS, 250)}
    assert {each.memory_mib for each in devices["by-memory"]} == {10240}
    assert {(each.mode, each.mig_profile) for each in devices["mig-large"]} == {(SHARING_MODE_MIG, "3g.40gb")}
    assert {each.shards[0].power_watts for each in of_shape["declared"]} == {750}
    assert all(each.job.external for each in of_shape["external"])
    assert {each.shards[0].node[:2] for each in of_shape["spread"]} == {"r1", "r2", "r3"}


def test_a_pod_that_would_overload_its_rack_waits_with_the_reason_until_there_is_power(space):
    space.ask("first", 2, models=["A100"])
    assert space.bound("first").shards[0].node == "tight"
    space.ask("second", 2, models=["A100"])
    event = space.stays_pending("second", "Rackwise (POWER_LIMIT)")
    assert event.startswith("FailedScheduling")
    assert "rack:fra/tight" in event
    space.delete("first")
    assert space.bound("second").shards[0].node == "tight"

    # Kubernetes cannot see this change, so only the bridge can have the pod tried again.
    space.ask("third", models=["A100"])
    space.stays_pending("third", "POWER_LIMIT")
    space.client.apply_budgets([Budget(domain="rack:tight", cap_watts=1200)])
    try:
        assert space.bound("third").shards[0].node == "tight"
        eventually(lambda: space.holders() == ["second", "third"])
    finally:
        space.client.apply_budgets([Budget(domain="rack:tight", cap_watts=900)])


def test_taints_affinity_volumes_and_cpu_still_hold(space):
    near = on("r3-n4")["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    disk = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, "nodeAffinity": {"required": near}}
    space.cluster.create("/api/v1/persistentvolumes", {"metadata": {"name": "disk"}, "spec": disk | volume})
    wanted = {"volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}}
    bound = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    space.cluster.create(f"{space.path}/persistentvolumeclaims", {"metadata": bound, "spec": disk | wanted})
    greedy = [{"name": "main", "image": "none", "resources": {"requests": {"cpu": "999"}}}]

    space.ask("by-volume", spec={"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})
    space.ask("by-affinity", spec=on("r2-n3", "no-rackwise"))
    space.ask("tolerant", spec={"tolerations": [TAINT | {"operator": "Exists"}]}, models=["T4"])
    space.ask("intolerant", models=["T4"])
    space.ask("greedy", spec={"containers": greedy})
    space.ask("not-in-the-cluster", models=["V100"])
    space.pod("no-gpu", resourceClaims=[], **on("no-rackwise"))
    nodes = [space.bound(name).shards[0].node for name in ("by-volume", "by-affinity", "tolerant")]
    assert nodes == ["r3-n4", "r2-n3", "tainted"]
    assert "untolerated taint" in space.stays_pending("intolerant", "MODEL_MISMATCH")
    space.stays_pending("greedy", "Insufficient cpu")
    space.stays_pending("not-in-the-cluster", "MODEL_MISMATCH")
    assert eventually(lambda: space.get("no-gpu")["spec"].get("nodeName")) == "no-rackwise"


@pytest.fixture
def tenants(space):
    """Sets a tenant for one test. While one is set, the other tests' namespaces would need labels."""
    yield lambda tenant: space.client.apply_tenants([tenant])
    space.empty()
    space.client.apply_tenants([], prune=True)


def test_a_namespace_has_its_tenants_limits_and_no_more_trust_than_the_tenant(space, tenants):
    tenants(Tenant(name="acme", quota=Quota(gpu_milli=2000)))
    space.label(tenant="acme")
    space.ask("modest", watts=1, models=["H100"])
    allocation = space.bound("modest")
    assert (allocation.job.tenant, allocation.shards[0].power_watts) == ("acme", 700)
    space.ask("too-many", 2)
    space.ask("urgent", priority=5, watts=100, models=["H100"])
    space.ask("outsider", external=True, models=["L4"])
    space.stays_pending("too-many", "QUOTA_EXCEEDED")
    space.stays_pending("urgent", "tenant acme may not use a priority above 0")
    space.stays_pending("outsider", "NOT_ATTESTED")
    space.label(trusted="true")
    assert space.bound("urgent").shards[0].power_watts == 100


def test_a_namespace_that_is_only_named_like_a_tenant_gets_nothing_of_it(space, tenants):
    tenants(Tenant(name=space.name))
    space.ask("namesake")
    space.stays_pending("namesake", "label its namespace with rackwise.io/tenant")
    space.label(tenant=space.name)
    assert space.bound("namesake").job.tenant == space.name


def test_a_namespace_cannot_name_its_way_into_another_tenants_pool(space):
    space.client.apply_pools([Pool(name="theirs", nodes=["r3-n3"], tenant="rival")])
    try:
        space.ask("by-pool", pool="theirs")
        space.ask("by-node", spec=on("r3-n3"))
        space.stays_pending("by-pool", "Rackwise (")
        space.stays_pending("by-node", "Rackwise (")
        space.label(tenant="rival")
        assert space.bound("by-pool").shards[0].node == "r3-n3"
        space.empty()
    finally:
        space.client.apply_pools([], prune=True, release="theirs")


def test_no_claim_that_the_api_server_takes_stops_the_bridge(site, space):
    space.cluster.create(space.claims_path, {"metadata": {"name": "empty"}, "spec": {}})
    for name, value in (("deep", b"[" * 2000 + b"]" * 2000), ("latin", b'"caf\xe9"')):
        claim = json.dumps({"metadata": {"name": name}, "spec": claim_spec(compute="?")}).encode()
        kind = {"Content-Type": "application/json"}
        space.cluster.api.post(space.claims_path, content=claim.replace(b'"?"', value), headers=kind).raise_for_status()
    for name, words in (("empty", "must have one request"), ("deep", "a quantity"), ("latin", "a quantity")):
        space.pod(name)
        space.stays_pending(name, words)
    assert site.bridge.process.poll() is None


def test_a_mistake_in_a_claim_is_named_in_the_pods_events(space):
    space.ask("typo", memroy="10Gi")
    space.ask("percent", compute="25%")
    space.ask("too-much", compute=2)
    space.pod("early")
    space.stays_pending("typo", "unknown parameter 'memroy'; did you mean memory")
    space.stays_pending("percent", "is '25 percent', but must be a quantity such as 0.25")
    space.stays_pending("too-much", "compute_milli is 2000")
    space.stays_pending("early", "there is no ResourceClaim early")
    space.claim("early")
    assert space.bound("early").job.gpus == 1


def test_a_claim_serves_one_pod_and_then_the_next(space):
    space.ask("first")
    first = space.bound("first")
    space.pod("second", claim="first")
    space.stays_pending("second", "is in use by pod first")
    space.set_phase("first", "Failed")
    assert space.bound("second").id != first.id
    assert space.holders() == ["second"]
    assert "second" in [each["name"] for each in space.claims()["first"]["status"]["reservedFor"]]


def test_the_kubelet_gets_the_mig_instance_that_was_made_for_its_pods_claim(site, space):
    space.ask("pod", mig="2g.20gb")
    allocation, claim = space.bound("pod"), space.claims()["pod"]
    site.kubelet.register()
    (answer,) = site.kubelet.prepare(claim["metadata"]["uid"]).values()
    (result,) = claim["status"]["allocation"]["devices"]["results"]
    assert [(each.pool_name, each.device_name) for each in answer.devices] == [(result["pool"], result["device"])]
    card = allocation.shards[0].devices[0].uuid
    (instance,) = eventually(lambda: space.client.get_device(card).mig.instances)
    assert site.kubelet.edits_for(answer)["env"]["RACKWISE_DEVICES"] == instance.device_uuids[0]
    space.delete("pod")
    eventually(lambda: not space.allocations())
    assert not site.kubelet.cdi_devices()


def test_a_drain_evicts_the_pod_as_its_disruption_budget_allows(space):
    space.ask("server", spec=on("r1-n5"))
    allocation = space.bound("server")
    space.set_phase("server", "Running")
    budgets = f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets"
    space.cluster.create(budgets, {"metadata": {"name": "all"}, "spec": {"minAvailable": 1, "selector": {}}})
    space.cluster.patch(f"{budgets}/all/status", {"status": {"observedGeneration": 1, "disruptionsAllowed": 0}})
    space.client.take_offline(node="r1-n5", reason="new fan", drain=True, grace=600)
    try:
        assert "node r1-n5 is being drained: new fan" in space.told("server", "RackwiseEviction:")
        assert "disruption budget" in space.told("server", "RackwiseEvictionBlocked")
        assert "deletionTimestamp" not in space.get("server")["metadata"]
        space.cluster.delete(f"{budgets}/all")
        pod = eventually(lambda: "deletionTimestamp" in (now := space.get("server"))["metadata"] and now)
        assert pod["metadata"]["deletionGracePeriodSeconds"] == 30
        assert "EvictionByEvictionAPI" in [each.get("reason") for each in pod["status"]["conditions"]]
        # Its containers may still be running.
        assert space.client.get_allocation(allocation).state == ALLOCATION_STATE_EVICTING
    finally:
        space.client.bring_online(node="r1-n5")


def test_any_refused_eviction_is_told_and_a_late_filter_does_not_undo_one(site, space):
    pod = space.ask("server", spec=on("r1-n7"))
    allocation = space.bound("server")
    space.set_phase("server", "Running")
    for name in ("one", "two"):
        budget = {"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {}}}
        space.cluster.create(f"/apis/policy/v1/namespaces/{space.name}/poddisruptionbudgets", budget)
    space.client.force_release(allocation, reason="needed")
    assert "more than one PodDisruptionBudget" in space.told("server", "RackwiseEvictionBlocked")
    with as_scheduler(site) as scheduler:
        assert scheduler.post("/filter", json={"Pod": pod, "NodeNames": ["r1-n7"]}).json()["NodeNames"] == []
    assert not space.allocations()


def test_trouble_that_ends_no_allocation_is_told_and_evicts_nobody(space):
    space.ask("ailing", spec=on("r3-n6"))
    card = space.bound("ailing").shards[0].devices[0].uuid
    space.client.retire_device(card)
    space.pod("forgotten", nodeName="r3-n5", annotations={"rackwise.io/allocation": "a0"})
    space.ask("pinned", spec={"nodeName": "r3-n5"})
    assert card in space.told("ailing", "RackwiseAlert")
    assert "nodeName" not in space.told("forgotten", "RackwiseAllocationUnknown")
    assert "use a nodeSelector" in space.told("pinned", "RackwiseAllocationUnknown")
    assert not any("deletionTimestamp" in each["metadata"] for each in space.pods().values())


async def test_a_mirror_lists_in_pages_and_again_when_its_watch_is_too_old(site, space, monkeypatch):
    async def too_old(*_arguments, **_query):
        del api.stream
        assert len(mirror.items) == 5
        space.cluster.delete(f"{space.claims_path}/a")
        yield {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}

    monkeypatch.setattr("rackwise_kubernetes.cluster._PAGE_SIZE", 2)
    monkeypatch.setattr("rackwise_kubernetes.cluster.RETRY_SECONDS", 0)
    for name in "abcde":
        space.claim(name)
    async with connect(site.cluster.kubeconfig()) as api:
        api.stream = too_old
        mirror = Mirror(api, CLAIMS, fieldSelector=f"metadata.namespace={space.name}")
        running = asyncio.create_task(mirror.run())
        assert await mirror.pulse.until(lambda: len(mirror.items) == 4, 30)
        space.claim("f")
        assert await mirror.pulse.until(lambda: f"{space.name}/f" in mirror.items, 30)
        running.cancel()
    assert sorted(mirror.items) == [f"{space.name}/{name}" for name in "bcdef"]


def test_a_bind_that_fails_or_never_comes_leaks_nothing(site, space):
    def call(verb, body):
        return scheduler.post(verb, json=body).raise_for_status().json()

    def offer(pod, *nodes):
        return call("/filter", {"Pod": pod, "NodeNames": nodes})["NodeNames"]

    def bind(pod, node):
        own = pod["metadata"]
        return call("/bind", {"PodNamespace": space.name, "PodName": own["name"], "PodUID": own["uid"], "Node": node})

    # The real scheduler leaves a gated pod alone, and the API server refuses to bind it.
    pod = space.ask("gated", spec={"schedulingGates": [{"name": "example.com/wait"}]})
    with as_scheduler(site) as scheduler:
        assert offer(pod, "r1-n1") == ["r1-n1"]
        assert offer(pod, "r2-n1") == ["r2-n1"]
        assert [each.shards[0].node for each in space.allocations()] in (["r2-n1"], [])
        assert "schedulingGates" in bind(pod, "r2-n1")["Error"]
        eventually(lambda: not space.allocations())
        claim = space.claims()["gated"]
        assert (claim["status"], claim["metadata"].get("finalizers")) == ({}, None)

        assert offer(pod, "r3-n1") == ["r3-n1"]
        eventually(lambda: not space.allocations())

        # A scheduler that missed the answer to its bind asks again, and must not cost the pod its GPUs.
        pod = space.ask("bound", spec=on("r1-n2"))
        allocation = space.bound("bound")
        assert offer(pod, "r2-n2") == []
        assert bind(pod, "r1-n2") == {}
        assert "bound already" in bind(pod, "r2-n2")["Error"]
        assert [each.id for each in space.allocations()] == [allocation.id]


def test_a_tenants_job_that_poses_as_a_pods_is_ignored(site, space):
    space.ask("victim", spec=on("r3-n7"))
    own = space.bound("victim")
    token = space.client.create_token("mal", "tenant-user", tenant="rival").token
    with Client(site.address, token=token, state=site.state) as rival:
        posing = rival.allocate(job("pose", annotations=own.job.annotations), allowed_nodes="r1-n1").allocation
        unrelated = rival.allocate(job("other", annotations={**own.job.annotations, POD_UID: "none"})).allocation
    site.kubelet.register()
    (answer,) = site.kubelet.prepare(own.job.annotations[CLAIM]).values()
    assert site.kubelet.edits_for(answer)["env"]["RACKWISE_ALLOCATION_ID"] == own.id
    space.client.evict(posing, grace=600)
    space.ask("later")
    space.client.evict(space.bound("later"))
    space.told("later", "RackwiseEviction")
    assert "deletionTimestamp" not in space.get("victim")["metadata"]
    assert space.client.get_allocation(unrelated).state == ALLOCATION_STATE_ACTIVE
    for each in (posing, unrelated):
        space.client.release(each)


def test_labels_and_cordons_carry_over_and_leave_an_operators_own_alone(space):
    def change(name, labels=None, **spec):
        space.cluster.patch(f"/api/v1/nodes/{name}", {"metadata": {"labels": labels or {}}, "spec": spec})

    def marks():
        return {mark.node: mark.reason for mark in client.list_offline_marks()}

    client = space.client
    space.ask("running", spec=on("r2-n5"))
    allocation = space.bound("running")
    client.label_node("r2-n5", {"owner": "olga"})
    client.take_offline(node="r2-n4", reason="new fan")
    labels = {"rackwise.io/rack": "moved", "rackwise.io/pdu": "p1_p2", "topology.kubernetes.io/zone": "a", "x": "y"}
    change("r2-n4", unschedulable=True)
    change("r2-n5", labels, unschedulable=True)
    eventually(lambda: marks() == {"r2-n4": "new fan", "r2-n5": "cordoned in Kubernetes"})
    now = eventually(lambda: "zone" in (found := client.get_node("r2-n5").labels) and found)
    assert [now.get(key) for key in ("rack", "pdu", "zone", "x")] == ["moved", "p1,p2", "a", None]
    with pytest.raises(RefusedError, match="cordoned in Kubernetes"):
        client.validate(job("direct"), allowed_nodes="r2-n5")
    assert client.get_allocation(allocation).state == ALLOCATION_STATE_ACTIVE

    change("r2-n4", unschedulable=False)
    change("r2-n5", dict.fromkeys(labels), unschedulable=False)
    eventually(lambda: client.get_node("r2-n5").operator_labels == {"owner": "olga"})
    assert marks() == {"r2-n4": "new fan"}
    client.bring_online(node="r2-n4")


def test_only_the_scheduler_can_call_the_bridge(site):
    impostor = trustme.CA().issue_cert("anywhere", common_name="system:kube-scheduler")
    for identity in (None, impostor, "rackwise-bridge-tls"):
        with as_scheduler(site, identity) as caller, pytest.raises(httpx.TransportError):
            caller.post("/filter", json={})
    with as_scheduler(site) as scheduler:
        assert "Pod: Field required" in scheduler.post("/filter", json={}).json()["Error"]
        assert "Invalid JSON" in scheduler.post("/bind", content=b"{").json()["Error"]


def test_the_bridges_role_cannot_read_secrets_or_change_what_runs(site):
    token = {"Authorization": f"Bearer {site.cluster.token_of('rackwise', 'rackwise-bridge')}"}
    pod = "/api/v1/namespaces/default/pods/any"
    calls = [("GET", "/api/v1/secrets"), ("DELETE", pod), ("PATCH", pod), ("PATCH", "/api/v1/nodes/tight")]
    assert {site.cluster.api.request(method, path, headers=token).status_code for method, path in calls} == {403}


def test_the_api_server_takes_the_manifests_and_only_the_node_service_is_privileged(site, space):
    assert not site.applied.stderr
    found = site.kubectl("get", "--namespace=rackwise", "deployments,statefulsets,daemonsets", "--output=json")
    workloads = {each["metadata"]["name"]: each["spec"]["template"] for each in json.loads(found.stdout)["items"]}
    assert len(workloads) == 7
    space.cluster.patch(space.path, {"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}})
    settings = {f"RACKWISE_{name.upper()}" for name in (*SuiteSettings.model_fields, "token_file", "ca_file")}
    for name, template in workloads.items():
        trial = {"metadata": {"name": name}, "template": template}
        template["spec"]["volumes"] += [] if name == "rackwise-node" else [{"name": "state", "emptyDir": {}}]
        answer = site.cluster.api.post(f"{space.path}/podtemplates?dryRun=All", json=trial).raise_for_status()
        assert ("PodSecurity" in answer.headers.get("warning", "")) == (name == "rackwise-node"), name
        variables = [each["name"] for each in template["spec"]["containers"][0].get("env", ())]
        assert {each for each in variables if each.startswith("RACKWISE_")} <= settings


def test_the_api_server_takes_the_manifests_with_standbys(site, tmp_path):
    root = shutil.copytree(MANIFESTS, tmp_path / "copy") / "kustomization.yaml"
    root.write_text(root.read_text().replace("# components:", "components:"))
    done = site.kubectl("apply", "--server-side", "--dry-run=server", "--output=json", "--kustomize", root.parent)
    made = {(each["kind"], each["metadata"]["name"]): each for each in json.loads(done.stdout)["items"]}
    replicas = {name: each["spec"]["replicas"] for (kind, name), each in made.items() if kind == "StatefulSet"}
    (addresses,) = (each["data"] for (_, name), each in made.items() if name.startswith("rackwise-addresses"))
    pods = {f"{name}-{index}" for name, count in replicas.items() for index in range(count)}
    assert len(pods) == 7
    assert {address.partition(":")[0] for each in addresses.values() for address in each.split(",")} == pods
    assert {("Service", pod) for pod in pods} <= made.keys()


def test_the_first_pod_of_the_manual_is_bound(site, space):
    site.kubectl("apply", "--namespace", space.name, "--filename", MANIFESTS / "first-pod.yaml")
    assert space.bound("first").shards[0].devices[0].compute_milli == 250
