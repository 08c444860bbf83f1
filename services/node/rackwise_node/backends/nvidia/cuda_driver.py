"""Calls into the CUDA driver API, with its errors turned into the backend's."""

import ctypes
import functools

from rackwise_node.backends.interface import BackendError, UnsupportedError

HOST_NOT_READY = {
    802: "CUDA says that the system is not ready: nvidia-fabricmanager must run, and confidential GPUs be set ready",
    803: "CUDA's library does not match the loaded driver: reboot, or reload the driver",
}
"""The errors that are the host's, whichever card was asked for."""


class CudaError(BackendError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> tuple[type["CudaError"], tuple[str, int]]:
        return CudaError, (str(self), self.status)


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UnsupportedError(f"device memory needs the CUDA driver, libcuda.so.1: {error}") from error


def has(function: str) -> bool:
    """Loading the library opens no card."""
    try:
        return hasattr(_driver(), function)
    except UnsupportedError:
        return False


def call(function: str, *arguments: object) -> None:
    driver = _driver()
    if not hasattr(driver, function):
        raise UnsupportedError(f"this CUDA driver is too old: it has no {function}")
    if status := getattr(driver, function)(*arguments):
        if status in HOST_NOT_READY:
            raise CudaError(HOST_NOT_READY[status], status)
        name = ctypes.c_char_p()
        driver.cuGetErrorName(status, ctypes.byref(name))
        raise CudaError(f"{function}: {name.value.decode() if name.value else f'CUDA error {status}'}", status)


def find_device(uuid: str) -> ctypes.c_int:
    """CUDA numbers the cards in an order of its own."""
    wanted = uuid.partition("-")[2].replace("-", "").lower()
    count, device, found = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    call("cuDeviceGetCount", ctypes.byref(count))
    for ordinal in range(count.value):
        call("cuDeviceGet", ctypes.byref(device), ordinal)
        # The first version gives a MIG instance its card's UUID, which would take memory from a tenant.
        call("cuDeviceGetUuid_v2", found, device)
        if found.raw.hex() == wanted:
            return device
    raise BackendError(f"CUDA does not see {uuid}: it may be in MIG mode, or hidden by CUDA_VISIBLE_DEVICES")
