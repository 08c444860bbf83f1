"""The proof of GPU through the servicer, with numpy as a card of 1 MiB."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise import InvalidArgumentError, UnavailableError
from rackwise.gpu_work.checking import SAMPLES, WrongWorkError, check_work
from rackwise.gpu_work.opening import open_rows
from rackwise.gpu_work.reference import ReferenceWork
from rackwise.gpu_work.rows import ROW_BYTES, Shape
from rackwise.runtime.peers.outage import OutageLog
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.trust_pb2 import TRUST_TIER_PROOF_OF_GPU, TRUST_TIER_SHARED_KEY
from rackwise_attestation.absentees import Absentees
from tests.attestation.rig import node

SHAPE = Shape.filling(1)
DEADLINES = [{"model": "tiny", "memory_mib": 1, "seconds": 2}]


class SkipsATenth(ReferenceWork):
    """It makes every other row properly, from whatever its parents hold, and commits to what it has."""

    def _parents(self, first):
        self.rows[:first:10] = 0
        return super()._parents(first)


@pytest.fixture
async def attestation(start):
    return start(gpu_proof_deadlines=DEADLINES)


async def invited(attestation, uuids="a"):
    return await attestation.pull(idle_device_uuids=list(uuids), without_shared_key=True)


async def begin(attestation, uuids="a"):
    challenges = await invited(attestation, uuids)
    seeds = (await attestation.call(pb.StartWorkRequest(challenges=challenges))).seeds
    return [(each, attestation.bound_nonce(each) + seeds[each.device_uuid]) for each in challenges]


async def commit(attestation, challenge, root):
    return list((await attestation.call(pb.CommitWorkRequest(challenge=challenge, root=root))).sampled_rows)


def proof_of(challenge, work, sampled):
    return pb.Proof(
        challenge=challenge, rows=[pb.OpenedRow(row=row, path=path) for row, path in open_rows(work, sampled)]
    )


async def prove(attestation, uuids="a", kind=ReferenceWork):
    for challenge, seed in await begin(attestation, uuids):
        work = kind(SHAPE)
        proof = proof_of(challenge, work, await commit(attestation, challenge, work.compute(seed)))
        (verdict,) = (await attestation.submit(proof)).verdicts
    return SimpleNamespace(verdict=verdict, proof=proof, work=work)


async def test_honest_work_passes_and_the_shared_key_takes_over_when_that_runs_out(start):
    attestation = start(gpu_proof_deadlines=DEADLINES, gpu_proof_verdict_seconds=600)
    await attestation.attest()
    verdict = (await prove(attestation)).verdict
    assert (verdict.verdict, verdict.tier) == (pb.VERDICT_PASSED, TRUST_TIER_PROOF_OF_GPU)
    await attestation.stop()
    await attestation.start().advance(597)
    assert (await attestation.verdict()).tier == TRUST_TIER_PROOF_OF_GPU
    await attestation.advance(1)
    assert (await attestation.verdict()).tier == TRUST_TIER_SHARED_KEY


async def test_a_node_that_skips_a_tenth_fails_though_its_key_is_good_and_not_for_ever(attestation):
    verdict = (await prove(attestation, kind=SkipsATenth)).verdict
    assert (verdict.verdict, "sampled rows are wrong" in verdict.reason) == (pb.VERDICT_FAILED, True)
    rebooted = node(boot_id="to be rid of it")
    attestation.learn(rebooted)
    assert (await attestation.attest(facts=rebooted)).verdict == pb.VERDICT_FAILED
    await attestation.advance(300)
    assert (await prove(attestation)).verdict.tier == TRUST_TIER_PROOF_OF_GPU


async def test_a_replayed_proof_is_not_judged_and_old_work_fails_a_new_challenge(attestation):
    old = await prove(attestation)
    assert await attestation.is_unjudged(old.proof)
    await attestation.call(pb.RenewVerdictsRequest(nodes=["n1"]))
    ((challenge, _),) = await begin(attestation)
    sampled = await commit(attestation, challenge, old.work.commit())
    (verdict,) = (await attestation.submit(proof_of(challenge, old.work, sampled))).verdicts
    assert (verdict.verdict, f"{SAMPLES} of {SAMPLES}" in verdict.reason) == (pb.VERDICT_FAILED, True)


async def test_a_late_answer_fails_and_is_not_tried_again_at_once(attestation):
    ((challenge, seed),) = await begin(attestation)
    attestation.clock.advance(2.01)
    assert await commit(attestation, challenge, ReferenceWork(SHAPE).compute(seed)) == []
    verdict = await attestation.verdict()
    assert (verdict.verdict, verdict.reason) == (
        pb.VERDICT_FAILED,
        "the proof of GPU is late: it took 2.01 s of 2 s allowed",
    )
    attestation.clock.advance(299)
    assert await invited(attestation) == []


async def test_rows_that_are_shown_a_minute_late_are_not_judged(attestation):
    ((challenge, seed),), work = await begin(attestation), ReferenceWork(SHAPE)
    sampled = await commit(attestation, challenge, work.compute(seed))
    attestation.clock.advance(63)
    assert await attestation.is_unjudged(proof_of(challenge, work, sampled))


async def test_a_card_is_not_blamed_for_the_services_own_stall(attestation):
    timing = asyncio.create_task(attestation.servicer.work.keep_timing_stalls())
    ((challenge, _),) = await begin(attestation)
    time.sleep(0.3)
    attestation.clock.advance(2.1)
    await asyncio.sleep(0.01)
    timing.cancel()
    assert (await commit(attestation, challenge, bytes(32)), await attestation.verdicts()) == ([], [])


async def test_work_done_after_the_samples_are_known_fails_and_a_card_commits_once(attestation):
    ((challenge, seed),) = await begin(attestation)
    sampled, work = await commit(attestation, challenge, bytes(32)), ReferenceWork(SHAPE)
    assert await commit(attestation, challenge, work.compute(seed)) == []
    assert (
        "not the one that it committed to"
        in (await attestation.submit(proof_of(challenge, work, sampled))).verdicts[0].reason
    )


@pytest.mark.parametrize("started", [False, True])
async def test_a_proof_without_a_commitment_fails(attestation, started):
    challenge = (await begin(attestation))[0][0] if started else (await invited(attestation))[0]
    assert (await attestation.submit(pb.Proof(challenge=challenge))).verdicts[0].verdict == pb.VERDICT_FAILED


async def test_an_unmeasured_model_is_undetermined_until_it_has_a_deadline(start):
    attestation = start(gpu_proof_deadlines=[{"model": "Tiny", "memory_mib": 2, "seconds": 2}])
    assert await invited(attestation) == []
    await attestation.advance(1)
    verdict = await attestation.verdict()
    assert (verdict.verdict, "no deadline is set for Tiny with 1 MiB" in verdict.reason) == (
        pb.VERDICT_UNDETERMINED,
        True,
    )
    await invited(attestation)
    assert attestation.servicer.journal.next_revision == 2
    assert (await attestation.attest()).tier == TRUST_TIER_SHARED_KEY
    await attestation.stop()
    assert len(await invited(attestation.start(gpu_proof_deadlines=DEADLINES))) == 1


async def test_a_nodes_cards_start_together_or_not_at_all(attestation):
    attestation.learn(node(uuids="ab"))
    first, second = await invited(attestation, "ab")
    assert list((await attestation.call(pb.StartWorkRequest(challenges=[first]))).seeds) == ["a"]
    assert not (await attestation.call(pb.StartWorkRequest(challenges=[second]))).seeds
    with pytest.raises(InvalidArgumentError, match="of one node"):
        await attestation.call(pb.StartWorkRequest())
    with pytest.raises(InvalidArgumentError, match="root has 1 bytes"):
        await commit(attestation, first, b"x")


@pytest.mark.parametrize("held", [set(), {"a"}], ids=["free", "booked"])
async def test_one_card_cannot_prove_two_in_turn(attestation, held):
    answers = [UnavailableError("the scheduler is down"), held]

    async def devices_held_on(_node):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    servicer, bookings = attestation.servicer, SimpleNamespace(devices_held_on=devices_held_on)
    absentees = Absentees(
        servicer.work.rounds, servicer.subjects, servicer.book, bookings, attestation.clock, OutageLog("ask")
    )
    attestation.learn(node(uuids="ab"))
    await prove(attestation, "a")
    assert await invited(attestation, "b") == []
    await attestation.advance(100)
    assert [each.device_uuid for each in await invited(attestation, "ab")] == ["a", "b"]
    await prove(attestation, "b")
    await attestation.advance(17)
    for _ in range(3):
        await absentees.settle_rounds()
    await attestation.advance(0)
    assert {each.device_uuid for each in await attestation.verdicts()} == {"b", *held}


@given(st.integers(1024, 4_000_000))
def test_the_work_fills_most_of_any_card(memory_mib):
    assert 0.8 < Shape.filling(memory_mib).rows * ROW_BYTES / (memory_mib << 20) <= 0.85


@pytest.fixture(scope="module")
def honest():
    work, sampled = ReferenceWork(Shape(3, 16)), [0, 17, 47]
    root = work.compute(b"seed")
    check_work(work.shape, b"seed", root, sampled, open_rows(work, sampled))
    return work.shape, b"seed", root, sampled, open_rows(work, sampled)


@settings(max_examples=50)
@given(st.integers(0, 6), st.integers(0, 1), st.integers(0, 191), st.sampled_from(["flip", "cut", "drop"]))
def test_no_damage_to_the_opened_rows_goes_unnoticed(honest, which, part, at, how):
    *question, opened = honest
    damaged = [list(map(bytearray, each)) for each in opened]
    if how == "flip":
        damaged[which][part][at] ^= 1
    else:
        del (damaged[which][part] if how == "cut" else damaged)[at if how == "cut" else which]
    with pytest.raises(WrongWorkError):
        check_work(*question, [tuple(map(bytes, each)) for each in damaged])
