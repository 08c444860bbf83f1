"""Stands in for the driver's library, below pynvml, so that pynvml's own structures and wrappers are used."""

import ctypes

import pynvml

from tests.attestation import nvidia_pki as pki


class ConfidentialHost:
    def __init__(self, monkeypatch, gpus):
        self.gpus = gpus
        self.feature, self.developer_tools, self.multi_gpu, self.ready = 1, 0, 0, 0
        self.report_status = self.settings_status = pynvml.NVML_SUCCESS
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer", self._function)

    def _function(self, name):
        def call(*arguments):
            return getattr(self, name)(*(getattr(each, "_obj", each) for each in arguments)) or pynvml.NVML_SUCCESS

        return call

    def _gpu(self, handle):
        return list(self.gpus.items())[ctypes.cast(handle, ctypes.c_void_p).value - 1]

    def nvmlDeviceGetCount_v2(self, count):
        count.value = len(self.gpus)

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        ctypes.c_void_p.from_buffer(handle).value = index.value + 1

    def nvmlDeviceGetUUID(self, handle, text, _size):
        text.value = self._gpu(handle)[0].encode()

    def nvmlSystemGetConfComputeState(self, state):
        state.ccFeature, state.devToolsMode = self.feature, self.developer_tools

    def nvmlSystemGetConfComputeSettings(self, settings):
        if not self.settings_status:
            settings.multiGpuMode = self.multi_gpu
        return self.settings_status

    def nvmlSystemSetConfComputeGpusReadyState(self, ready):
        self.ready = ready.value

    def nvmlDeviceGetConfComputeGpuAttestationReport(self, handle, out):
        out.attestationReportSize = _fill(out.attestationReport, pki.report(self._gpu(handle)[1], bytes(out.nonce)))
        return self.report_status

    def nvmlDeviceGetConfComputeGpuCertificate(self, handle, out):
        out.certChainSize = _fill(out.certChain, b"not the chain that signs reports")
        out.attestationCertChainSize = _fill(out.attestationCertChain, self._gpu(handle)[1].pem)


def _fill(array, content):
    array[:] = content.ljust(len(array), b"\xff")
    return len(content)
