"""Device memory through the C double of the CUDA driver."""

import os
import signal

import psutil
import pytest

from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.backends.nvidia.memory_holders import MemoryHolders
from tests.node.backends.nvml_double import Gpu, Instance


def held(double, slot):
    return double.allocated_mib(slot), double.context_retains(slot)


def test_memory_is_taken_on_the_named_card_and_the_context_goes_with_the_last_handle(nvidia_host):
    double, backend = nvidia_host(Gpu(), Gpu())
    first = backend.allocate_memory(double.uuids[0], 3)
    second = backend.allocate_memory(double.uuids[0], 2)
    assert (held(double, 0), held(double, 1)) == ((5, 2), (0, 0))
    backend.free_memory(first)
    with pytest.raises(BackendError, match="no device memory is held"):
        backend.free_memory(first)
    assert held(double, 0) == (2, 1)
    backend.free_memory(second)
    assert held(double, 0) == (0, 0)
    ((pid, cards),) = double.cuda_users().items()
    assert (cards, psutil.pid_exists(pid)) == (double.uuids[0], False)


def test_a_holder_that_dies_loses_its_handles_and_is_replaced(nvidia_host):
    double, backend = nvidia_host(Gpu())
    first, _ = (backend.allocate_memory(double.uuids[0], 1) for _ in range(2))
    os.kill(*double.cuda_users(), signal.SIGKILL)
    with pytest.raises(BackendError, match="died"):
        backend.free_memory(first)
    backend.free_memory(backend.allocate_memory(double.uuids[0], 1))


def test_closing_frees_what_is_left(nvidia_host):
    double, backend = nvidia_host(Gpu(), Gpu())
    for uuid in double.uuids:
        backend.allocate_memory(uuid, 1)
    backend.close()
    assert held(double, 0) == held(double, 1) == (0, 0)


def test_a_failed_allocation_says_why_and_holds_nothing(nvidia_host):
    double, backend = nvidia_host(Gpu(memory_mib=8, reserved_mib=1, corrupts_memory=True))
    reasons = {0: "from 1 to", -1: "from 1 to", 2**44: "from 1 to", 8: "OUT_OF_MEMORY", 2: "did not hold"}
    for size_mib, reason in reasons.items():
        with pytest.raises(BackendError, match=reason):
            backend.allocate_memory(double.uuids[0], size_mib)
        assert held(double, 0) == (0, 0)


def test_a_card_in_mig_mode_is_refused_rather_than_using_one_of_its_instances(nvidia_host):
    double, backend = nvidia_host(Gpu(mig_enabled=True, instances=(Instance(1, "3g.40gb", 0),)))
    with pytest.raises(BackendError, match="MIG mode"):
        backend.allocate_memory(double.uuids[0], 1)
    assert held(double, 0) == (0, 0)


def test_without_the_cuda_driver_it_is_unsupported(monkeypatch, tmp_path):
    (tmp_path / "libcuda.so.1").write_text("No library, and found before any that the host has.")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(UnsupportedError, match=r"libcuda\.so\.1"):
        MemoryHolders().allocate("GPU-any", 1)
