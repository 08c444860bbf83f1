"""Collects a GPU's signed evidence through NVML, which the NVIDIA backend has started. These calls may hang."""

import ctypes
from contextlib import suppress

import pynvml

from rackwise.v1.attestation_pb2 import NvidiaEvidence
from rackwise_node.backends.interface import BackendError, UnsupportedError
from rackwise_node.backends.nvidia.nvml_calls import Handle, call


def is_confidential() -> bool:
    """In confidential or protected-PCIe mode. In any other, a GPU gives no evidence."""
    with suppress(BackendError):
        feature = call(pynvml.nvmlSystemGetConfComputeState).ccFeature
        return feature != pynvml.NVML_CC_SYSTEM_FEATURE_DISABLED or _is_protected_pcie()
    return False


def collect(uuid: str, nonce: bytes) -> NvidiaEvidence:
    handle = _handle_of(uuid)
    report = call(pynvml.nvmlDeviceGetConfComputeGpuAttestationReport, handle, nonce)
    chains = call(pynvml.nvmlDeviceGetConfComputeGpuCertificate, handle)
    state = call(pynvml.nvmlSystemGetConfComputeState)
    return NvidiaEvidence(
        report=bytes(report.attestationReport)[: report.attestationReportSize],
        certificates=bytes(chains.attestationCertChain)[: chains.attestationCertChainSize],
        developer_tools=state.devToolsMode != pynvml.NVML_CC_SYSTEM_DEVTOOLS_MODE_OFF,
    )


def accept_work() -> None:
    """Confidential GPUs refuse all work until someone who has verified them says this."""
    if _is_protected_pcie():  # The GPUs' traffic then crosses the switches unencrypted.
        raise BackendError(
            "in protected-PCIe mode the NVSwitches must pass too, and Rackwise does not verify those: "
            "run NVIDIA's PPCIE verifier, which sets the GPUs ready"
        )
    call(pynvml.nvmlSystemSetConfComputeGpusReadyState, pynvml.NVML_CC_ACCEPTING_CLIENT_REQUESTS_TRUE)


def _is_protected_pcie() -> bool:
    settings = pynvml.c_nvmlSystemConfComputeSettings_v1_t()
    try:
        call(pynvml.nvmlSystemGetConfComputeSettings, ctypes.byref(settings))
    except UnsupportedError:  # A driver that lacks the call lacks the mode.
        return False
    return bool(settings.multiGpuMode == pynvml.NVML_CC_SYSTEM_MULTIGPU_PROTECTED_PCIE)


def _handle_of(uuid: str) -> Handle:
    """NVML's own lookup fails for every card as soon as one is lost."""
    for index in range(call(pynvml.nvmlDeviceGetCount)):
        with suppress(BackendError):
            handle = call(pynvml.nvmlDeviceGetHandleByIndex, index)
            if call(pynvml.nvmlDeviceGetUUID, handle) == uuid:
                return handle
    raise BackendError(f"NVML does not list {uuid}")
