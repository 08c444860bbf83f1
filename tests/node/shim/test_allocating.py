"""NVIDIA's cuda-bindings, through the shim, against the stand-in for the driver."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.node.shim.rig import Client, Share

pytestmark = pytest.mark.shim

SPILLING = ["plain", "pitched", "managed", "async", "pooled", "created"]


@contextmanager
def _bindings(folder, variables, **terms):
    with Share(folder, **terms) as share:
        program = Client(
            [sys.executable, Path(__file__).with_name("with_bindings.py")], env=share.environment | variables
        )
        yield program.ask
        program.kill()


@pytest.fixture(scope="module", params=["legacy-stream", "per-thread-stream"])
def run(request, tmp_path_factory):
    variables = {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": "1"} if request.param == "per-thread-stream" else {}
    with _bindings(tmp_path_factory.mktemp("share"), variables) as ask:
        yield ask


@pytest.fixture(scope="module")
def run_with_spill(tmp_path_factory):
    with _bindings(tmp_path_factory.mktemp("share"), {}, spill_mib=512) as ask:
        yield ask


@pytest.mark.parametrize("way", [*SPILLING, "array", "volume", "mipmap", "graph"])
def test_each_way_of_allocating_counts_against_the_one_limit(run, way):
    assert run(f"limit {way}") == ""


@pytest.mark.parametrize("way", SPILLING)
def test_what_does_not_fit_goes_to_host_memory_up_to_what_was_booked(run_with_spill, way):
    assert run_with_spill(f"spill {way}") == ""


def test_the_shims_own_calls_break_no_capture(run_with_spill):
    assert run_with_spill("the_shims_own_calls_break_no_capture") == ""


@pytest.mark.parametrize(
    "case",
    [
        "the_share_is_the_cards_memory",
        "sizes_that_overflow_are_refused",
        "the_drivers_own_errors_come_through",
        "memory_that_is_asked_for_on_the_host_is_not_counted",
        "created_memory_counts_until_its_last_mapping_and_handle_have_gone",
        "a_pool_counts_for_what_it_has_reserved_and_its_idle_memory_is_used_first",
        "a_pool_that_grows_past_the_share_after_all_is_made_to_give_it_back",
        "what_a_stream_has_yet_to_free_is_waited_for_before_a_refusal",
        "a_destroyed_pool_counts_until_its_memory_is_freed",
        "a_graph_counts_for_the_most_that_it_holds_at_once",
        "the_end_of_a_context_frees_its_memory_and_no_other",
        "the_default_stream_stays_the_one_that_was_meant",
        "many_small_allocations_are_all_found_again",
    ],
)
def test_the_count_is_right(run, case):
    assert run(case) == ""
