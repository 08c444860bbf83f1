"""A backend with several sources of truth, which uses the best one that works."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from rackwise_node.backends.facts import GpuProcess, Sample
from rackwise_node.backends.interface import Backend, BackendError, Outcome, Probe, UnsupportedError


class SourceChain(Backend):
    """Each source is a backend of the same vendor. They are given best first."""

    def __init__(self, sources: Sequence[Backend]) -> None:
        self._sources = tuple(sources)
        # The source that last found devices, and the failures of the better ones at that time.
        self._chosen: tuple[Backend, str] | None = None

    def probe(self) -> Probe:
        passed_over: list[Probe] = []
        for source in self._sources:
            probe = source.probe()
            failures = [each for each in passed_over if each.outcome is Outcome.FAILED]
            if probe.outcome is Outcome.FOUND:
                self._chosen = (source, _details(failures))
            # After a failure, a lesser source that sees nothing does not show that there is nothing.
            if probe.outcome is Outcome.FOUND or (probe.outcome is Outcome.NO_DEVICES and not failures):
                return replace(probe, detail=_details([*passed_over, probe]))
            passed_over.append(probe)
            # When the source in use starts to fail, that is news which a lesser one would paper over.
            if probe.outcome is Outcome.FAILED and self._chosen and self._chosen[0] is source:
                break
        failed = any(each.outcome is Outcome.FAILED for each in passed_over)
        outcome = Outcome.FAILED if failed else Outcome.NO_TOOLCHAIN
        return Probe(self.vendor, outcome, detail=_details(passed_over))

    def sample(self, uuid: str) -> Sample:
        with self._source() as source:
            return source.sample(uuid)

    def processes(self, uuid: str) -> tuple[GpuProcess, ...]:
        with self._source() as source:
            return source.processes(uuid)

    def set_power_limit(self, uuid: str, watts: int) -> None:
        with self._source() as source:
            source.set_power_limit(uuid, watts)

    def is_exclusive(self, uuid: str) -> bool:
        with self._source() as source:
            return source.is_exclusive(uuid)

    def set_exclusive(self, uuid: str, is_on: bool) -> None:
        with self._source() as source:
            source.set_exclusive(uuid, is_on)

    def close(self) -> None:
        self._chosen = None
        for source in self._sources:
            source.close()

    @contextmanager
    def _source(self) -> Iterator[Backend]:
        chosen = self._chosen
        if chosen is None:
            raise BackendError(f"no probe has found any {self.vendor} device")
        source, failures = chosen
        try:
            yield source
        except UnsupportedError as error:
            # A broken driver must not pass for hardware that merely has nothing to report.
            if failures:
                raise BackendError(f"{error}, because a better source failed: {failures}") from error
            raise


def _details(probes: Sequence[Probe]) -> str:
    return "; ".join(probe.detail for probe in probes if probe.detail)
