"""A secret's way from a tenant, through the control plane, to an attested node."""

import asyncio
import logging
from dataclasses import replace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rackwise import (
    AsyncClient,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    RackwiseError,
    UnavailableError,
    job,
)
from rackwise.facts.job_secrets import context_of, declaration, declared
from rackwise.facts.proofs import key_digest, shared_key_proof
from rackwise.job_secrets import hand_over_async
from rackwise.runtime.server import calls
from rackwise.sealing import PrivateKey
from rackwise.snapshots import snapshot_of
from rackwise.v1 import secret_pb2 as pb
from rackwise.v1.allocation_pb2 import Shard
from rackwise.v1.assignment_pb2 import AssignedShard
from rackwise.v1.attestation_pb2 import Proof
from rackwise.v1.trust_pb2 import TRUST_TIER_HARDWARE
from rackwise_attestation import service
from rackwise_attestation.job_secrets import shelf
from rackwise_attestation.job_secrets.recipients import Recipients
from rackwise_node.runner.secrets import JobSecrets
from tests.attestation.in_process import suite_with, until
from tests.attestation.rig import node

SECRET = "correct horse battery staple ✓"


def assigned(allocation):
    return AssignedShard(allocation_id=allocation.id, job=allocation.job, shard=allocation.shards[0])


async def client_of(suite, name, tenant):
    token = (await suite.client.create_token(name, "tenant-user", tenant=tenant)).token
    return AsyncClient(suite.process.address, token=token, state=suite.process.settings.state)


@pytest.fixture
async def suite(monkeypatch, tmp_path):
    monkeypatch.setattr(service, "SWEEP_SECONDS", 0.05)
    async with suite_with(monkeypatch, tmp_path, ["GPU-a", "GPU-b"]) as started:
        yield started


async def allocate(client, name="train", **options):
    options |= {"models": "Tiny"} if options.get("gpus", 1) else {}  # So small a card must be named.
    return (await client.allocate(job(name, annotations=declaration("TOKEN"), **options))).allocation


async def test_only_the_node_can_open_a_secret_and_it_reaches_no_log_span_error_or_file(
    suite, tmp_path, caplog, monkeypatch
):
    spans, provider, errors = InMemorySpanExporter(), TracerProvider(), []
    provider.add_span_processor(SimpleSpanProcessor(spans))
    monkeypatch.setattr(calls, "tracer", provider.get_tracer("test"))
    caplog.set_level(logging.DEBUG)
    allocation = await allocate(suite.client, external=True)
    opening = asyncio.create_task(suite.agent.secrets.variables(assigned(allocation)))
    for wrong in ({"OTHER": SECRET}, {"TOKEN": SECRET + "\0"}, {"TOKEN": SECRET + "\ud800"}, {"TOKEN": SECRET * 2000}):
        with pytest.raises(RackwiseError) as raised:
            await hand_over_async(suite.client, allocation.id, wrong)
        errors.append(repr((raised.value, raised.value.metadata, raised.value.__context__)))
    await hand_over_async(suite.client, allocation.id, {"TOKEN": SECRET})
    assert await opening == {"RACKWISE_SECRET_TOKEN": SECRET}
    await suite.client.renew_verdicts(nodes="n1")
    await suite.verdict("GPU-a", lambda each: not each.results[0].renewal_requested)

    def ended():
        return {span.name.rpartition("/")[2] for span in spans.get_finished_spans()}

    await until(lambda: {"PutSecrets", "FetchSecrets", "SubmitProofs"} <= ended())
    finished = [span.to_json() for span in spans.get_finished_spans()]
    told = "\n".join(
        [*errors, *finished, *(repr(vars(record)) for record in caplog.records), repr(suite.agent.secrets)]
    )
    node_key = suite.agent.secrets.key.to_bytes()
    for secret in (
        "correct horse",
        (tmp_path / "shared.key").read_text().strip(),
        node_key.hex(),
        repr(node_key)[2:40],
    ):
        assert secret not in told
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"correct horse" in path.read_bytes()]


async def test_a_secret_goes_only_to_a_node_with_a_fresh_pass_of_the_tier_and_the_key_asked_for(suite, monkeypatch):
    allocation, secrets = await allocate(suite.client), {"TOKEN": SECRET}
    with pytest.raises(FailedPreconditionError, match="needs TRUST_TIER_HARDWARE"):
        await hand_over_async(suite.client, allocation.id, secrets, min_trust_tier=TRUST_TIER_HARDWARE)
    with pytest.raises(FailedPreconditionError, match="was not expected"):
        await hand_over_async(suite.client, allocation.id, secrets, fingerprints=["00"])
    with pytest.raises(FailedPreconditionError, match="no device on node n1"):
        await hand_over_async(suite.client, (await allocate(suite.client, "cpu", gpus=0, cpu_milli=1)).id, secrets)
    astray = pb.SealedSecret(name="TOKEN", sealed=PrivateKey.generate().public.seal(b"x"))
    with pytest.raises(InvalidArgumentError, match="not sealed to node n1"):
        await suite.client.call(
            pb.PutSecretsRequest(shard={"allocation_id": allocation.id, "node": "n1", "secrets": [astray]})
        )
    await hand_over_async(
        suite.client, allocation.id, secrets, fingerprints=[suite.agent.secrets.key.public.fingerprint]
    )

    (suite.process.settings.state / "shared.key").write_text("w" * 32)
    await suite.client.renew_verdicts(nodes="n1", discard=True)
    for attempt in (
        suite.agent.secrets.variables(assigned(allocation)),
        hand_over_async(suite.client, allocation.id, secrets),
    ):
        with pytest.raises(FailedPreconditionError, match="no fresh passing verdict") as raised:
            await attempt
        assert raised.value.reason == "NOT_ATTESTED"


async def test_only_a_jobs_own_user_can_hand_over_and_only_its_own_node_can_fetch(suite):
    async with (
        await client_of(suite, "ann", "default") as owner,
        await client_of(suite, "bob", "default") as colleague,
        await client_of(suite, "eve", "another") as outsider,
    ):
        allocation = await allocate(owner)
        await hand_over_async(owner, allocation.id, {"TOKEN": SECRET})
        with pytest.raises(PermissionDeniedError):
            await hand_over_async(colleague, allocation.id, {"TOKEN": "theirs"})
        for allocation_id in (allocation.id, "never-was"):
            with pytest.raises(NotFoundError, match=f"^there is no allocation {allocation_id}$"):
                await hand_over_async(outsider, allocation_id, {"TOKEN": "theirs"})
        with pytest.raises(PermissionDeniedError):
            await owner.call(pb.FetchSecretsRequest(allocation_id=allocation.id, node="n1"))
    with pytest.raises(PermissionDeniedError, match="may not speak for node n2"):
        await suite.agent.secrets.fetch(pb.FetchSecretsRequest(allocation_id=allocation.id, node="n2"))


async def test_a_secret_outlasts_a_restart_but_not_its_job(monkeypatch, tmp_path):
    async with suite_with(monkeypatch, tmp_path, ["GPU-a", "GPU-b"]) as suite:
        first = await allocate(suite.client)
        await hand_over_async(suite.client, first.id, {"TOKEN": SECRET})
    monkeypatch.setattr(service, "SWEEP_SECONDS", 0.05)
    monkeypatch.setattr(shelf, "MAX_STORED_BYTES", 2000)
    async with suite_with(monkeypatch, tmp_path, ["GPU-a", "GPU-b"]) as suite:
        assert await suite.agent.secrets.variables(assigned(first)) == {"RACKWISE_SECRET_TOKEN": SECRET}
        second = await allocate(suite.client, "second")

        async def has_room():
            async with AsyncClient(suite.process.address, state=tmp_path, retry_seconds=0) as impatient:
                try:
                    return await hand_over_async(impatient, second.id, {"TOKEN": SECRET})
                except UnavailableError:
                    return False

        assert not await has_room()
        await suite.client.release(first)
        await until(has_room)
        with pytest.raises(FailedPreconditionError, match="not active"):
            await suite.agent.secrets.variables(assigned(first))


async def test_one_tenant_cannot_take_the_others_room_and_may_replace_a_secret_at_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "MAX_TENANT_BYTES", 2000)
    async with suite_with(monkeypatch, tmp_path, ["GPU-a", "GPU-b", "GPU-c"]) as suite:
        first, second, others = [
            await allocate(suite.client, name, tenant=tenant)
            for name, tenant in (("first", "a"), ("second", "a"), ("others", "b"))
        ]
        async with AsyncClient(suite.process.address, state=suite.process.settings.state, retry_seconds=0) as client:
            for allocation in (first, first, others):
                await hand_over_async(client, allocation.id, {"TOKEN": SECRET})
            with pytest.raises(UnavailableError, match="tenant a is at its limit"):
                await hand_over_async(client, second.id, {"TOKEN": SECRET})


async def test_a_node_opens_only_what_was_sealed_for_that_job_and_asks_only_if_it_must():
    key, stored = PrivateKey.generate(), []

    async def fetch(_request):
        return stored

    secrets = JobSecrets(key, fetch, wait_seconds=0)
    shard = AssignedShard(allocation_id="a1", shard={"node": "n1"})
    assert await replace(secrets, fetch=None).variables(shard) == {}
    shard.job.annotations.update(declaration("TOKEN"))
    with pytest.raises(FailedPreconditionError, match="TOKEN, which was not handed over"):
        await secrets.variables(shard)
    for allocation_id, plain, words in (
        ("a2", b"x", "cannot be opened"),
        ("a1", b"\xff", "not text"),
        ("a1", b"\0", "not text"),
    ):
        stored[:] = [
            pb.SealedSecret(name="TOKEN", sealed=key.public.seal(plain, context_of(allocation_id, "n1", "TOKEN")))
        ]
        with pytest.raises(FailedPreconditionError, match=words):
            await secrets.variables(shard)


async def test_a_key_is_given_out_only_while_a_fresh_pass_covers_it(attestation):
    servicer, facts = attestation.servicer, node()
    recipients = Recipients(servicer.gate, servicer.book, servicer.subjects, attestation.clock)
    shard, proved, unproved = (
        Shard(node="n1", devices=[{"uuid": "a"}]),
        *(PrivateKey.generate().public.to_bytes() for _ in "12"),
    )
    (challenge,) = await attestation.pull(sealing_key=proved)
    evidence = shared_key_proof(
        attestation.key, challenge.nonce, snapshot_of(facts, facts.devices[0]), key_digest(proved)
    )
    await attestation.submit(Proof(challenge=challenge, evidence=evidence))
    assert recipients.key_of(shard, 0).key == proved
    await attestation.pull(sealing_key=unproved)
    with pytest.raises(FailedPreconditionError, match="does not cover the key"):
        recipients.key_of(shard, 0)
    await attestation.pull(sealing_key=proved)
    for changed, seconds in ((node(boot_id="rebooted"), 0), (facts, 3600)):
        attestation.learn(changed)
        attestation.clock.advance(seconds)
        with pytest.raises(FailedPreconditionError, match="no fresh passing verdict"):
            recipients.key_of(shard, 0)


def test_a_declaration_names_variables_only():
    assert declared({"rackwise/secrets": " A, b_2 ,A,"}) == ["A", "b_2"]
    for names in (["A=B"], ["A,B"], [""], [f"N{number}" for number in range(17)]):
        with pytest.raises(InvalidArgumentError, match="rackwise/secrets"):
            declaration(names)
