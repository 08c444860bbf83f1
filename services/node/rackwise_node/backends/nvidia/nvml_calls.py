"""Calls into NVML, with its errors turned into the backend's and its missing values into None."""

from collections.abc import Callable
from typing import Any

import pynvml

from rackwise_node.backends.interface import BackendError, DeviceLostError, UnsupportedError

Handle = Any  # pynvml has no types.

_LOST = {pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED}
_UNSUPPORTED = {
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
}
_NOT_AVAILABLE = (2**32 - 1, 2**64 - 1)  # An unsigned -1.


class NotPermittedError(BackendError):
    """The call needs more privileges than this process has."""


def call(function: Callable[..., Any], *arguments: object) -> Any:
    """A call that has to work."""
    try:
        return function(*arguments)
    except pynvml.NVMLLibraryMismatchError as error:  # Not an NVMLError.
        raise UnsupportedError(f"{function.__name__}: this driver is too old for the call") from error
    except UnicodeDecodeError as error:
        raise BackendError(f"{function.__name__}: the driver's answer is not text") from error
    except pynvml.NVMLError as error:
        message = f"{function.__name__}: {error}"
        if error.value in _LOST:
            raise DeviceLostError(message) from error
        if error.value in _UNSUPPORTED:
            raise UnsupportedError(message) from error
        if error.value == pynvml.NVML_ERROR_NO_PERMISSION:
            raise NotPermittedError(f"{message}: it needs root") from error
        raise BackendError(message) from error


def if_supported(function: Callable[..., Any], *arguments: object) -> Any:
    """A reading that health depends on: None where it is not on offer, and an error where it fails."""
    try:
        return available(call(function, *arguments))
    except (UnsupportedError, NotPermittedError):
        return None


def if_known(function: Callable[..., Any], *arguments: object) -> Any:
    """A value that the card is usable without: None after any failure but the loss of the card."""
    try:
        return available(call(function, *arguments))
    except DeviceLostError:
        raise
    except BackendError:
        return None


def available(value: Any) -> Any:
    return None if isinstance(value, int) and value in _NOT_AVAILABLE else value
