"""The gate, with the shared key."""

import stat
from dataclasses import replace

import pytest

from rackwise import InvalidArgumentError, NotFoundError, PermissionDeniedError
from rackwise.facts.proofs import key_digest, shared_key_proof
from rackwise.runtime.access.callers import ADMIN
from rackwise.runtime.startup import StartupError
from rackwise.sealing import PrivateKey
from rackwise.snapshots import snapshot_of
from rackwise.v1 import attestation_pb2 as pb
from rackwise.v1.device_pb2 import DEVICE_STATE_MISSING
from rackwise.v1.event_pb2 import Acknowledgement, WatchStart
from rackwise.v1.inventory_pb2 import NODE_STATE_RETIRED
from tests.attestation.rig import Attestation, node


async def test_a_good_proof_passes_for_an_hour_and_outlasts_a_restart(attestation):
    assert await attestation.verdicts() == []
    verdict = await attestation.attest()
    assert (verdict.device_uuid, verdict.node, verdict.verdict) == ("a", "n1", pb.VERDICT_PASSED)
    assert verdict.expire_time.seconds - verdict.judge_time.seconds == 3600
    key = attestation.key
    await attestation.stop()
    attestation.start()
    assert (await attestation.verdicts(), await attestation.pull(), attestation.key) == ([verdict], [], key)


async def test_a_nonce_works_once_even_within_one_call(attestation):
    proof = attestation.proof(*await attestation.pull())
    response = await attestation.submit(proof, proof)
    assert (len(response.verdicts), response.unjudged_device_uuids) == (1, ["a"])
    attestation.clock.advance(1)
    assert await attestation.is_unjudged(proof)


async def test_a_wrong_answer_uses_up_its_nonce(attestation):
    (challenge,) = await attestation.pull()
    await attestation.submit(attestation.proof(challenge, key=b"wrong"))
    assert await attestation.is_unjudged(attestation.proof(challenge))


@pytest.mark.parametrize(("seconds", "unjudged"), [(60, False), (61, True)])
async def test_a_nonce_expires_after_a_minute(attestation, seconds, unjudged):
    proof = attestation.proof(*await attestation.pull())
    attestation.clock.advance(seconds)
    assert await attestation.is_unjudged(proof) == unjudged


async def test_a_replaced_made_up_or_borrowed_nonce_does_not_spoil_the_open_one(attestation):
    attestation.learn(node(uuids="ab"))
    replaced, _ = await attestation.pull()
    current, of_b = await attestation.pull()
    for nonce in (replaced.nonce, b"", of_b.nonce):
        assert await attestation.is_unjudged(
            attestation.proof(pb.Challenge(node="n1", device_uuid="a", nonce=nonce, attestor=pb.ATTESTOR_SHARED_KEY))
        )
    assert (await attestation.submit(attestation.proof(current))).verdicts[0].verdict == pb.VERDICT_PASSED


async def test_a_restart_forgets_open_challenges(attestation):
    proof = attestation.proof(*await attestation.pull())
    await attestation.stop()
    assert await attestation.start().is_unjudged(proof)


@pytest.mark.parametrize("proving", [{"key": b"w" * 32}, {"facts": node(driver="590")}], ids=["key", "facts"])
async def test_a_wrong_key_or_other_facts_fail_and_are_asked_again_after_a_minute(attestation, proving):
    verdict = await attestation.attest(**proving)
    assert (verdict.verdict, "the proof is wrong" in verdict.reason) == (pb.VERDICT_FAILED, True)
    attestation.clock.advance(59)
    assert await attestation.pull() == []
    attestation.clock.advance(1)
    assert (await attestation.attest()).verdict == pb.VERDICT_PASSED


async def test_a_pass_is_renewed_halfway_through_its_life(attestation):
    first = await attestation.attest()
    attestation.clock.advance(1799)
    assert await attestation.pull() == []
    attestation.clock.advance(1)
    assert (await attestation.attest()).expire_time.seconds == first.expire_time.seconds + 1800


async def test_a_failed_renewal_replaces_the_pass(attestation):
    await attestation.attest()
    attestation.clock.advance(1800)
    await attestation.attest(key=b"wrong")
    assert [each.verdict for each in await attestation.verdicts()] == [pb.VERDICT_FAILED]


@pytest.mark.parametrize("changed", [node(driver="590"), node(boot_id="rebooted")], ids=["driver", "boot"])
async def test_changed_facts_are_challenged_at_once_but_new_labels_are_not(attestation, changed):
    first = await attestation.attest()
    attestation.learn(node(labels={"rack": "r2"}))
    assert await attestation.pull() == []
    attestation.learn(changed)
    second = await attestation.attest(facts=changed)
    assert second.verdict == pb.VERDICT_PASSED
    assert second.snapshot_digest != first.snapshot_digest


async def test_a_proof_of_facts_that_changed_meanwhile_does_not_vouch_for_the_new_ones(attestation):
    proof = attestation.proof(*await attestation.pull())
    changed = node(driver="590")
    attestation.learn(changed)
    (verdict,) = (await attestation.submit(proof)).verdicts
    assert verdict.snapshot_digest != snapshot_of(changed, changed.devices[0]).digest()
    assert len(await attestation.pull()) == 1


async def test_only_present_devices_of_the_callers_nodes_are_challenged(attestation):
    attestation.learn(node("missing", "b", device_state=DEVICE_STATE_MISSING))
    attestation.learn(node("retired", "c", state=NODE_STATE_RETIRED))
    attestation.learn(node("not-asked", "d"))
    challenges = await attestation.pull("n1", "n1", "missing", "retired", "unknown")
    assert [each.device_uuid for each in challenges] == ["a"]


async def test_challenges_and_proofs_come_a_thousand_at_most(attestation):
    attestation.learn(node(uuids=[f"d{number}" for number in range(1001)]))
    proofs = [attestation.proof(challenge) for challenge in await attestation.pull()]
    with pytest.raises(InvalidArgumentError, match="the limit is 1000"):
        await attestation.submit(*proofs, proofs[0])
    with pytest.raises(InvalidArgumentError, match="nodes has 20001"):
        await attestation.pull(*["n1"] * 20_001)
    assert await attestation.verdicts() == []
    assert len((await attestation.submit(*proofs)).verdicts) == 1000
    assert [each.device_uuid for each in await attestation.pull()] == ["d1000"]


async def test_verdicts_are_listed_watched_and_acknowledged(attestation):
    attestation.learn(node("n2", "bc"))
    verdicts = (await attestation.submit(*map(attestation.proof, await attestation.pull("n1", "n2")))).verdicts
    first = await attestation.call(pb.ListVerdictsRequest(node="n2", page_size=1))
    second = await attestation.call(pb.ListVerdictsRequest(node="n2", page_token=first.next_page_token))
    assert [*first.verdicts, *second.verdicts] == verdicts[1:]
    with pytest.raises(InvalidArgumentError, match="page_token"):
        await attestation.call(pb.ListVerdictsRequest(page_token=first.next_page_token))
    (snapshot,) = await attestation.read(pb.WatchVerdictsRequest())
    assert [change.verdict for change in snapshot.changes] == list(verdicts)
    _, resumed = await attestation.read(pb.WatchVerdictsRequest(start=WatchStart(after_revision=2)), 2)
    assert [(change.event.action, change.verdict) for change in resumed.changes] == [("verdict.passed", verdicts[2])]
    acknowledgement = Acknowledgement(revision=3, store_id=snapshot.position.store_id)
    latest = (await attestation.call(pb.AcknowledgeVerdictsRequest(acknowledgement=acknowledgement))).latest
    assert (latest.revision, latest.store_id) == (3, acknowledgement.store_id)


async def test_the_key_that_it_makes_is_its_owners_alone(attestation):
    assert stat.S_IMODE((attestation.state / "shared.key").stat().st_mode) == 0o600


@pytest.mark.parametrize(("content", "words"), [(None, "cannot read"), ("short", "from 32 to 4096 bytes")])
def test_a_named_key_that_is_absent_or_short_stops_the_start(tmp_path, content, words):
    if content:
        (tmp_path / "key").write_text(content)
    with pytest.raises(StartupError, match=words):
        Attestation(tmp_path).start(shared_key_file=tmp_path / "key")
    assert not (tmp_path / "attestation.db").exists()


async def test_a_node_speaks_only_for_itself(attestation):
    attestation.learn(node("n2", "b"))
    (challenge,) = await attestation.pull()
    attestation.caller = replace(ADMIN, nodes=frozenset({"n2"}))
    for request in (
        pb.PullChallengesRequest(nodes=["n2", "n1"]),
        pb.SubmitProofsRequest(proofs=[attestation.proof(challenge)]),
        pb.StartWorkRequest(challenges=[challenge]),
        pb.CommitWorkRequest(challenge=challenge, root=bytes(32)),
    ):
        with pytest.raises(PermissionDeniedError, match="may not speak for node n1"):
            await attestation.call(request)
    under_its_own_name = attestation.proof(challenge)
    under_its_own_name.challenge.node = "n2"
    assert await attestation.is_unjudged(under_its_own_name)


async def test_a_proof_covers_the_nodes_sealing_key_and_a_new_key_needs_a_new_proof(attestation):
    first, second = (PrivateKey.generate().public.to_bytes() for _ in range(2))

    async def prove(pulled_with, proved_with):
        (challenge,), facts = await attestation.pull(sealing_key=pulled_with), node()
        snapshot = snapshot_of(facts, facts.devices[0])
        evidence = shared_key_proof(attestation.key, challenge.nonce, snapshot, key_digest(proved_with))
        return (await attestation.submit(pb.Proof(challenge=challenge, evidence=evidence))).verdicts[0].verdict

    assert await prove(first, first) == pb.VERDICT_PASSED
    assert await attestation.pull(sealing_key=first) == []
    assert await prove(second, first) == pb.VERDICT_FAILED
    with pytest.raises(InvalidArgumentError, match="sealing_key"):
        await attestation.pull(sealing_key=b"short")


async def test_a_requested_renewal_is_due_at_once_and_the_old_pass_counts_meanwhile(attestation):
    first = await attestation.attest()
    await attestation.call(pb.RenewVerdictsRequest(nodes=["n1"]))
    await attestation.stop()
    attestation.start().clock.advance(1)
    assert (await attestation.verdict()).expire_time == first.expire_time
    assert (await attestation.attest()).expire_time.seconds == first.expire_time.seconds + 1
    assert await attestation.pull() == []


async def test_discarding_leaves_no_verdict_and_no_earlier_challenge(attestation):
    await attestation.attest()
    attestation.clock.advance(1800)
    earlier = attestation.proof(*await attestation.pull())
    response = await attestation.call(pb.RenewVerdictsRequest(device_uuids=["a"], discard=True))
    assert (response.device_uuids, await attestation.verdicts()) == (["a"], [])
    assert await attestation.is_unjudged(earlier)


async def test_renewing_what_is_unknown_changes_nothing(attestation):
    await attestation.attest()
    with pytest.raises(NotFoundError, match="no device 'z'"):
        await attestation.call(pb.RenewVerdictsRequest(nodes=["n1"], device_uuids=["z"]))
    with pytest.raises(InvalidArgumentError, match="is required"):
        await attestation.call(pb.RenewVerdictsRequest())
    assert await attestation.pull() == []
