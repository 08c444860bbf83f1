import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise.facts.gpu_models import model_matches


@pytest.mark.parametrize(
    ("wanted", "model", "matches"),
    [
        ("H100", "NVIDIA H100 80GB HBM3", True),
        ("h100-80gb", "NVIDIA H100 80GB HBM3", True),
        ("A100 80GB", "NVIDIA A100-SXM4-80GB", True),
        ("A100 40GB", "NVIDIA A100-SXM4-80GB", False),
        ("A10", "NVIDIA A100-SXM4-80GB", False),
        ("A10", "NVIDIA A10G", False),
        ("L4", "NVIDIA L40S", False),
        ("B200", "NVIDIA GB200", False),
        ("RTX4090", "NVIDIA GeForce RTX 4090", True),
        ("RTX 4090", "RTX4090", True),
        ("rtx2080super", "NVIDIA GeForce RTX 2080 SUPER", True),
        ("RTX409", "NVIDIA GeForce RTX 4090", False),
        ("H100 80 GB", "NVIDIA H100 80GB HBM3", True),
        ("H200-141GB", "NVIDIA H200", True),
        ("H200-SXM", "NVIDIA H200 NVL", False),
        ("H100-SXM", "NVIDIA H100 80GB HBM3", True),
        ("H100-SXM", "NVIDIA H100 PCIe", False),
        ("A100-SXM", "NVIDIA A100-SXM4-40GB", True),
        ("A100-SXM5", "NVIDIA A100-SXM4-40GB", False),
        ("A10-24GB", "NVIDIA A10-4Q", False),
        ("NVIDIA T4", "Tesla T4", True),
        ("", "Tesla T4", False),
        ("-", "Tesla T4", False),
        ("T4", "", False),
    ],
)
def test_only_whole_words_match(wanted, model, matches):
    assert model_matches(wanted, model) == matches


@given(st.lists(st.text("AHX0148", min_size=1, max_size=4), min_size=1), st.sampled_from(" -_/"), st.data())
def test_any_of_a_models_words_match_in_any_order_and_case(words, separator, data):
    wanted = " ".join(data.draw(st.lists(st.sampled_from(words), min_size=1))).lower()
    assert model_matches(wanted, separator.join(words))
    assert not model_matches(f"{wanted} other", separator.join(words))
