import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import InvalidArgumentError, job
from rackwise.facts.runtimes import Runtime, parse_runtime, supports
from rackwise_cli.launch.accelerators import from_flags, from_label, with_accelerators

VERSIONS = st.lists(st.integers(0, 20), min_size=1, max_size=4).map(tuple)


@pytest.mark.parametrize(
    ("offer", "wanted", "served"),
    [
        ("cuda:12.4", "cuda:8.0", True),
        ("cuda:12.4", "CUDA:12.4.0", True),
        ("cuda:12.4", "cuda:12.10", False),
        ("cuda:12.4", "cuda", True),
        ("cuda", "cuda:8", False),
        ("cuda:12.4", "opencl:2.2", False),
        ("x/zip:2.1", "x/zip:2.0", True),
        ("x/zip:2.1", "x/zip:1.0", False),
    ],
)
def test_a_request_is_matched_against_the_newest_version_offered(offer, wanted, served):
    assert supports(["no runtime", offer], wanted) == served


@given(VERSIONS, VERSIONS, VERSIONS)
def test_a_newer_driver_serves_all_that_an_older_one_did(wanted, older, newer):
    wanted, older, newer = (Runtime("cuda", version) for version in (wanted, older, newer))
    assert parse_runtime("runtime", str(wanted)) == wanted
    assert wanted.is_served_by(newer) or not (wanted.is_served_by(older) and older.is_served_by(newer))


def test_a_flag_overrides_the_labels_entry_of_its_name():
    flags = from_flags(["gpu1=cuda:12.4", "opencl"])
    assert list(flags) == ["gpu1", "accel1"]
    assert from_label(" gpu0 = cuda:8.0; gpu1=opencl:2.2;", flags) == {"gpu0": Runtime("cuda", (8, 0))}


@pytest.mark.parametrize("label", ["a=cuda;a=opencl", "=cuda", "a=", "a=cuda:x", "a b=cuda"])
def test_a_bad_label_is_refused_by_name(label):
    with pytest.raises(InvalidArgumentError, match="the image's runtime label"):
        from_label(label, {})


def test_a_model_describes_the_gpus_among_the_accelerators():
    def requests(keeps_gpus):
        wanted = with_accelerators(
            job("j", gpus=2, models="H100"), from_flags(["g=cuda", "f=zip"]), keeps_gpus=keeps_gpus
        )
        assert (wanted.gpus, wanted.models) == (0, [])
        return [(each.name, each.count, list(each.models)) for each in wanted.requests]

    assert requests(False) == [("g", 1, ["H100"]), ("f", 1, [])]
    assert requests(True) == [("gpu", 2, ["H100"]), ("g", 1, []), ("f", 1, [])]
