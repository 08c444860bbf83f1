"""One tenant asks every question that it may, about another that has one of everything."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio
from google.protobuf import descriptor_pool
from google.protobuf.message_factory import GetMessageClass

from rackwise import Allocation, PermissionDeniedError, Pool, RackwiseError, Tenant, job
from rackwise.audit.entries import load_contract
from rackwise.runtime.access.rpcs import RPCS
from rackwise.runtime.identity.roles import PERMISSIONS
from rackwise.v1.credential_pb2 import ROLE_TENANT_ADMIN
from rackwise.v1.device_pb2 import Device
from rackwise.v1.inventory_pb2 import RegisterNodeRequest
from rackwise.v1.inventory_pb2_grpc import InventoryServiceStub
from tests.secure import everything, open_site, refusal, until

pytestmark = pytest.mark.asyncio(loop_scope="module")

# Every name of the other tenant's holds this.
MARK = "zq9"
TENANT, USER, JOB, POOL = f"{MARK}-corp", f"{MARK}-user", f"{MARK}-job", f"{MARK}-pool"
FLEET = {
    "nodes": [
        {"name": "n", "gpus": 2, "model": "H100-80GB", "labels": {"site": "fra", "rack": "r1"}},
        {"name": "m", "gpus": 1, "model": "A100-40GB", "labels": {"site": "fra", "rack": "r2"}},
        {"name": "p", "gpus": 1, "model": "L4", "memory_mib": 23034, "labels": {"site": "fra", "rack": "r3"}},
        {"name": "q", "gpus": 1, "model": "A10G", "memory_mib": 23028, "labels": {"site": "fra", "rack": "r4"}},
        {"name": "h", "gpus": 1, "model": "T4", "memory_mib": 15360, "labels": {"site": "fra", "rack": "r5"}},
        {"name": "o", "gpus": 1, "model": "T4", "memory_mib": 15360, "labels": {"site": "fra", "rack": "r6"}},
    ],
    "budgets": [{"domain": "rack:r1", "cap_watts": 1500}],
}
PROBES = (
    {"gpus": 2},
    {"gpus": 1, "models": "L4"},
    {"uuids": "SIM-n-0"},
    {"compute_milli": 900, "models": "H100"},
    {"compute_milli": 100, "models": "H100"},
    {"time_slice_ms": 10},
    {"mig": "7g.40gb"},
    {"gpus": 1, "models": "A10G"},
    {"gpus": 1, "selector": "rack=r5"},
    {"gpus": 1, "selector": "rack=r3"},
    {"uuids": "SIM-p-0"},
    {"gpus": 1, "nodes": 2, "external": True},
)


class Neighbours:
    async def build(self, site):
        self.admin = admin = site.client()
        await admin.apply_tenants([Tenant(name=TENANT, users=[{"name": USER}], max_priority=9), Tenant(name="nosy")])
        await admin.apply_pools([Pool(name=POOL, nodes=["p"], tenant=TENANT, users=[USER])])
        other = await site.caller(USER, "tenant-admin", tenant=TENANT)
        self.nosy = site.client(await site.token("ned", "tenant-admin", tenant="nosy"), retry_seconds=0.3)
        # Its own history holds a job that the other preempted, and one that started when the other released.
        await self.nosy.allocate(job("preempted", uuids="SIM-n-0", preemptible=True, grace=0))
        first = await other.allocate(job(f"{JOB}-urgent", uuids="SIM-n-0", priority=9), wait=True)
        waiting = await self.nosy.enqueue(job("after", uuids="SIM-n-0"))
        await first.release()
        await (await self.nosy.wait(waiting)).release()

        shapes = ({"uuids": "SIM-n-0"}, {"compute_milli": 500, "models": "H100"}, {"mig": "3g.20gb"}, {"pool": POOL})
        grants = [await other.allocate(job(f"{JOB}{index}", **shape)) for index, shape in enumerate(shapes)]
        for grant in grants:
            await other.prepare_shard(grant.allocation, node=grant.node)
        await admin.create_reservation(
            f"{MARK}-window", gpus=1, model="A10G", tenant=TENANT, end=datetime.now(UTC) + timedelta(1)
        )
        queued = await other.enqueue(job(f"{JOB}-queued", gpus=2))
        await admin.hold_domain("rack:r5", reason="new fans")
        await admin.take_offline(node="o", reason="new disk")
        use = {"unmarked_use": [{"allocation_id": queued.id}], "foreign_use": {"processes": 1}, "health_reason": JOB}
        device = Device(
            uuid="GPU-reported", vendor="nvidia", model="T4", memory_mib=1, health="HEALTH_UNHEALTHY", **use
        )
        inventory = InventoryServiceStub(site.channel(certificate=await site.joined("real")))
        await inventory.RegisterNode(RegisterNodeRequest(node={"name": "real", "host_id": "h", "devices": [device]}))

        async def has_its_instance():
            return (await admin.get_device("SIM-m-0")).mig.instances

        await until(has_its_instance)
        self.before = await self.holdings()
        ids = [first.allocation.id, *(each.id for each in self.before[0]), (await other.who_am_i()).id]
        self.secrets = (TENANT, USER, f"{JOB}0", POOL, f"{MARK}-window", f"{TENANT}/{USER}", *ids)
        return self

    async def holdings(self):
        allocations = await everything(self.admin.list_allocations(tenant=TENANT))
        return (
            [Allocation(id=each.id, job=each.job, state=each.state, shards=each.shards) for each in allocations],
            [each.tenant for each in await everything(self.admin.list_tenants(tenant=TENANT))],
            [each.id for each in await everything(self.admin.list_reservations())],
            await everything(self.admin.list_credentials(tenant=TENANT)),
        )

    async def forget_probes(self):
        for allocation in await everything(self.admin.list_allocations(tenant="nosy")):
            await self.admin.force_release(allocation)

    def leaks(self, text, asked=""):
        text = text.replace(asked, "") if asked in self.secrets else text
        return [secret for secret in (MARK, *self.secrets) if secret in text]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def neighbours(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("neighbours")) as site:
        yield await Neighbours().build(await site.up(FLEET))


def tenants_methods():
    load_contract()
    paths = [
        path for path, rpc in RPCS.items() if rpc.permissions & PERMISSIONS[ROLE_TENANT_ADMIN] and "rackwise" in path
    ]
    methods = [descriptor_pool.Default().FindMethodByName(path.replace("/", ".")) for path in sorted(paths)]
    return [method for method in methods if not method.client_streaming]


def string_fields(descriptor, depth=0):
    for field in descriptor.fields:
        if field.type == field.TYPE_STRING and not field.is_repeated:
            yield (field.name,)
        elif field.message_type and not field.is_repeated and not depth:
            yield from ((field.name, *path) for path in string_fields(field.message_type, 1))


def request_for(method, path=(), value=""):
    request = GetMessageClass(method.input_type)()
    fields = method.input_type.fields_by_name
    if "job" in fields and path[:1] != ("allocation_id",):
        request.job.CopyFrom(job("probe", gpus=2))
    if "start" in fields and method.server_streaming:
        request.start.SetInParent()  # The whole history.
    if "node" in fields and fields["node"].type == fields["node"].TYPE_STRING:
        request.node = "n"
    if path:
        setattr(getattr(request, path[0]) if len(path) > 1 else request, path[-1], value)
    return request


async def answer(client, method, request):
    """All that the caller is told, as text."""
    told = []
    try:
        if not method.server_streaming:
            return str(await client.call(request))
        async with aclosing(client.stream(request)) as responses:
            told.append(await anext(responses, None))
            with suppress(TimeoutError):
                async with asyncio.timeout(0.3):
                    async for response in responses:
                        told.append(response)
    except RackwiseError as error:
        told += [error.code, error.reason, error.message, error.metadata, error.explanation]
    return str(told)


@pytest.mark.parametrize("method", tenants_methods(), ids=lambda method: method.name)
async def test_no_answer_holds_a_name_or_an_id_of_the_other_tenant_that_the_question_did_not(neighbours, method):
    # A name that is nearly right draws out any "did you mean".
    values = (*neighbours.secrets, *(f"x{each[1:]}" for each in neighbours.secrets[:5]), "n")
    # Its own things may bear any name, and it would then be shown that name again.
    own = (("job", "id"), ("job", "user"), ("job", "spread_group"), ("user", "name"), ("name",), ("request_id",))
    paths = [
        path for path in string_fields(method.input_type) if path not in own or method.name.startswith(("Get", "List"))
    ]
    questions = [((), ""), *((path, value) for path in paths for value in values)]
    answers = await asyncio.gather(*(answer(neighbours.nosy, method, request_for(method, *each)) for each in questions))
    for (path, value), text in zip(questions, answers, strict=True):
        assert neighbours.leaks(text, value) == [], (path, value, text)
        assert "CALLER_LIMIT" not in text, "the question was not heard"
    await neighbours.forget_probes()
    assert await neighbours.holdings() == neighbours.before


@pytest.mark.parametrize("shape", PROBES, ids=str)
async def test_no_refusal_explanation_or_wait_says_who_is_in_the_way(neighbours, shape):
    probe, told = job("probe", **shape), []
    for ask in (
        neighbours.nosy.explain,
        neighbours.nosy.validate,
        neighbours.nosy.enqueue,
        lambda it: neighbours.nosy.batch_allocate([it]),
    ):
        try:
            told.append(await ask(probe))
        except RackwiseError as error:
            told += [error.message, error.metadata, error.explanation]
    told += await everything(neighbours.nosy.list_queue())
    await neighbours.forget_probes()
    assert neighbours.leaks(str(told)) == [], told


async def test_the_others_allocation_and_pool_are_answered_for_like_ones_that_do_not_exist(neighbours):
    real = neighbours.before[0][0].id
    pairs = {"allocation_id": (real, real[:-1] + ("0" if real[-1] != "0" else "1")), "pool": (POOL, "no-such-one")}
    compared = set()
    for method in tenants_methods():
        for path in string_fields(method.input_type):
            if path[-1] in pairs and not method.name.startswith("Watch"):
                first, second = [
                    (await answer(neighbours.nosy, method, request_for(method, path, each))).replace(each, "IT")
                    for each in pairs[path[-1]]
                ]
                assert first == second, (method.name, path)
                compared.add(method.name)
    assert compared >= {"GetAllocation", "Release", "Renew", "PrepareShard", "Allocate", "Execute", "ReadOutput"}


async def test_a_tenant_cannot_choose_more_than_it_was_given(neighbours):
    for beyond in ({"priority": 1}, {"tenant": TENANT}):
        assert isinstance(
            await refusal(neighbours.nosy.allocate(job("greedy", gpus=0, **beyond))), PermissionDeniedError
        )


async def test_a_tenant_sees_what_the_hardware_is_and_not_how_it_is_used(neighbours):
    full, shown = await neighbours.admin.get_device("GPU-reported"), await neighbours.nosy.get_device("GPU-reported")
    assert (bool(full.unmarked_use), full.HasField("foreign_use"), bool(full.health_reason)) == (True, True, True)
    assert (shown.model, shown.memory_mib, shown.health) == (full.model, full.memory_mib, full.health)
    assert {field.name for field, _ in shown.ListFields()}.isdisjoint({"foreign_use", "revision", "health_reason"})
    assert (await neighbours.admin.get_device("SIM-m-0")).mig.instances
    assert not (await neighbours.nosy.get_node("m")).devices[0].mig.instances
    full, shown = [
        {each.name: each for each in await everything(who.list_domains())}
        for who in (neighbours.admin, neighbours.nosy)
    ]
    assert [rack for rack in full.values() if rack.used_watts]
    assert [rack for rack in shown.values() if rack.HasField("used_watts") or rack.HasField("use")] == []
    assert {name: (each.limit_watts, len(each.holds)) for name, each in shown.items()} == {
        name: (each.limit_watts, len(each.holds)) for name, each in full.items()
    }
