"""Which backends exist, and probing them all without being held up by one."""

from collections.abc import Sequence
from concurrent.futures import wait
from importlib.metadata import EntryPoint, entry_points

from rackwise_node.backends.amd.backend import AmdBackend
from rackwise_node.backends.apple.backend import AppleBackend
from rackwise_node.backends.background_calls import BackgroundCalls
from rackwise_node.backends.intel.backend import IntelBackend
from rackwise_node.backends.interface import Backend, BackendError, Outcome, Probe
from rackwise_node.backends.nvidia.backend import NvidiaBackend

ENTRY_POINT_GROUP = "rackwise.backends"

_probes: BackgroundCalls[Probe] = BackgroundCalls("backend-probe")


def load_backends() -> list[Backend]:
    """The built-in backends, then those of other packages by entry point name. Touches no hardware."""
    backends: list[Backend] = [NvidiaBackend(), AmdBackend(), IntelBackend(), AppleBackend()]
    origins = dict.fromkeys((backend.vendor for backend in backends), "Rackwise")
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name):
        backend = _load(entry_point)
        if backend.vendor in origins:
            if isinstance(backend, _BrokenBackend):
                # It never said what its vendor is, so it takes no other backend's place.
                backend.vendor = f"{entry_point.name} ({entry_point.value})"
            else:
                raise BackendError(
                    f"two backends claim the vendor {backend.vendor!r}: one from {origins[backend.vendor]} "
                    f"and one from {entry_point.value}. Uninstall the package that you do not want"
                )
        origins[backend.vendor] = entry_point.value
        backends.append(backend)
    return backends


def probe_all(backends: Sequence[Backend], timeout_seconds: float) -> list[Probe]:
    """Probe all at once, and answer in the same order. One that raises or is late has FAILED."""
    futures = [_probes.start(id(backend), backend.probe) for backend in backends]
    wait(futures, timeout_seconds)
    probes = []
    for backend, future in zip(backends, futures, strict=True):
        if not future.done():
            problem = f"no answer within {timeout_seconds:g} s: the driver or its tool may be hung"
        elif (error := future.exception()) is not None:
            problem = f"the probe raised {type(error).__name__}: {error}"
        elif not isinstance(future.result(), Probe):
            problem = f"the probe returned {type(future.result()).__name__}, not a Probe"
        else:
            probes.append(future.result())
            continue
        probes.append(Probe(backend.vendor, Outcome.FAILED, detail=problem))
    return probes


class _BrokenBackend(Backend):
    """Takes the place of an entry point that cannot be loaded, so that operators see why."""

    def __init__(self, entry_point: EntryPoint, error: Exception) -> None:
        self.vendor = entry_point.name
        self._detail = f"cannot load {entry_point.value}: {type(error).__name__}: {error}"

    def probe(self) -> Probe:
        return Probe(self.vendor, Outcome.FAILED, detail=self._detail)


def _load(entry_point: EntryPoint) -> Backend:
    try:
        backend = entry_point.load()()
        if not isinstance(backend, Backend):
            raise TypeError(f"it gives {type(backend).__name__}, not a Backend")
        if not backend.vendor or backend.vendor != backend.vendor.lower():
            raise ValueError(f"its vendor must be a name in lower case, not {backend.vendor!r}")
    except Exception as error:
        return _BrokenBackend(entry_point, error)
    return backend
