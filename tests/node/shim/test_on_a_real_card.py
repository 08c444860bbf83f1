"""PyTorch and CuPy in a share of a real card. They change none of its settings, and use no managed memory."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rackwise.launchers import SHIM_VARIABLE, with_shim
from rackwise_node.hardware.shim_trials import run_trial
from rackwise_node.shim import trial
from rackwise_node.shim.folders import ShimFolders, drivers_libraries
from rackwise_node.shim.share_files import CardTerms
from tests.node.backends.test_real_nvidia_card import backend, devices  # noqa: F401 - fixtures
from tests.node.shim.rig import build
from tests.processes import clean_environment

pytestmark = pytest.mark.gpu

GIB, SHARE_GIB = 1 << 30, 4

# Each takes a gibibyte at a time until it is refused, and then checks that the card can still work on all of it.
_FILL = """
import json
blocks = []
try:
    while len(blocks) < 12:
        blocks.append(ones(1 << 28))
except Refused:
    pass
intact = all(int(each.min()) == int(each.max()) == 1 for each in blocks)
print(json.dumps([total(), len(blocks), intact]))
"""
TORCH = """
import torch
Refused, total = torch.OutOfMemoryError, lambda: torch.cuda.mem_get_info()[1]
ones = lambda count: torch.ones(count, dtype=torch.int32, device="cuda")
"""
CUPY = """
import cupy
Refused, total = cupy.cuda.memory.OutOfMemoryError, lambda: cupy.cuda.runtime.memGetInfo()[1]
ones = lambda count: cupy.ones(count, dtype="int32")
"""
PROGRAMS = {
    "torch": (TORCH, ""),
    "torch-expandable": (TORCH, "expandable_segments:True"),
    "torch-async": (TORCH, "backend:cudaMallocAsync"),
    "cupy": (CUPY, ""),
}


@pytest.fixture
def share(devices, tmp_path):  # noqa: F811
    def make(name, limit_bytes, spill_bytes, context_bytes=0):
        files = ShimFolders(tmp_path).make(name, drivers_libraries(Path("/"), card.driver_version), for_host=True)
        files.begin(name, [CardTerms(card.uuid, limit_bytes, spill_bytes, context_bytes)], filters_private_table=True)
        return files

    build()
    card = make.card = devices[0]
    return make


async def _tried(share):
    own, other = (share(name, trial.SHARE_BYTES, trial.SHARE_BYTES).folder for name in ("own", "other"))
    return await run_trial(share.card.uuid, own, other)


async def test_the_trial_passes_in_full(share):
    result = await _tried(share)
    assert (result.spill_failure, result.smi_failure) == ("", "")
    assert 0 < result.context_bytes < GIB


@pytest.mark.parametrize("spill_gib", [0, 2])
@pytest.mark.parametrize("program", PROGRAMS)
async def test_a_framework_runs_to_its_limit_is_refused_past_it_and_spills(share, program, spill_gib):
    pytest.importorskip(program.partition("-")[0], reason="needs PyTorch and CuPy")
    source, allocator = PROGRAMS[program]
    context_bytes = (await _tried(share)).context_bytes
    limit_bytes = SHARE_GIB * GIB + GIB // 2 + context_bytes * (2 if spill_gib else 1)  # With the headroom.
    files = share("job", limit_bytes, spill_gib * GIB, context_bytes)
    own = {SHIM_VARIABLE: str(files.folder), "CUDA_VISIBLE_DEVICES": share.card.uuid}
    environment = with_shim(clean_environment(own | {"PYTORCH_CUDA_ALLOC_CONF": allocator}))
    done = subprocess.run([sys.executable, "-c", source + _FILL], env=environment, stdout=subprocess.PIPE, check=True)
    assert json.loads(done.stdout) == [limit_bytes, SHARE_GIB + spill_gib, True]
    assert bool(files.read("job", share.card.uuid).peak_spilled_bytes) == bool(spill_gib)
