from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise.facts.proofs import Snapshot, shared_key_proof

KEY, NONCE = b"k" * 32, b"n" * 32
FACTS = Snapshot("n1", "boot", "GPU-a", "nvidia", "H100", 81559, "580", simulated=False)


@pytest.mark.parametrize("name", [field.name for field in fields(Snapshot)])
def test_a_proof_covers_every_fact(name):
    changed = replace(FACTS, **{name: {"memory_mib": None, "simulated": True}.get(name, "other")})
    assert shared_key_proof(KEY, NONCE, changed) != shared_key_proof(KEY, NONCE, FACTS)


def test_a_proof_depends_on_its_key_and_nonce_and_nothing_else():
    proofs = [
        shared_key_proof(key, nonce, FACTS) for key, nonce in ((KEY, NONCE), (KEY, NONCE), (KEY, KEY), (NONCE, NONCE))
    ]
    assert proofs[0] == proofs[1]
    assert len(set(proofs)) == 3


@given(st.text(min_size=1, max_size=10))
def test_moving_text_from_one_fact_to_the_next_changes_the_digest(text):
    digests = {replace(FACTS, vendor=text[:cut], model=text[cut:]).digest() for cut in range(len(text) + 1)}
    assert len(digests) == len(text) + 1
