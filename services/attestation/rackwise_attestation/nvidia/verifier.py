"""From one GPU's evidence to a verdict. A failure outweighs a doubt."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

from rackwise.v1 import evidence_pb2 as pb
from rackwise.v1.attestation_pb2 import VERDICT_FAILED, VERDICT_PASSED, VERDICT_UNDETERMINED
from rackwise_attestation.nvidia.chip import GenuineChip, authenticate
from rackwise_attestation.nvidia.errors import NoAnswerError, NotGenuineError
from rackwise_attestation.nvidia.report import Report, parse_report
from rackwise_attestation.nvidia.revocation import Revocations, issued_in
from rackwise_attestation.nvidia.rim import Rim, Wanted, wanted_by
from rackwise_attestation.nvidia.rim_library import RimFolder, RimLibrary, RimService
from rackwise_attestation.nvidia.settings import NvidiaSettings
from rackwise_attestation.nvidia.web import Web

_FAMILY_PREFIXES = {"HOPPER": "GH", "BLACKWELL": "GB"}


@dataclass(frozen=True, slots=True)
class Evidence:
    nonce: bytes
    """The one that the report must answer; empty if none is known."""
    report: bytes
    certificates: bytes
    architecture: str = ""
    developer_tools: bool = False
    """The host's word: the report does not show it."""


@dataclass(frozen=True, slots=True)
class Verifier:
    device_roots: Collection[str]
    rims: RimLibrary
    revocations: Revocations
    requires_revocation_check: bool

    @classmethod
    def following(cls, settings: NvidiaSettings, cache: Path, web: Web) -> Self:
        roots, url = settings.rim_roots, settings.rim_service_url
        rims = RimLibrary(
            RimFolder(settings.rim_folder, roots) if settings.rim_folder else None,
            RimService(str(url), RimFolder(cache, roots), web) if url else None,
        )
        revocations = Revocations(str(settings.ocsp_url) if settings.ocsp_url else None, web)
        return cls(settings.device_roots, rims, revocations, settings.require_revocation_check)

    async def verify(
        self, evidence: Evidence, at: datetime, *, allow_debug: bool = False, trusts_nonce: bool = True
    ) -> pb.EvidenceResult:
        """A nonce that the verifier did not choose shows nothing about when the report was made."""
        result = pb.EvidenceResult()
        try:
            report = parse_report(evidence.report)
            result.driver_version, result.vbios_version = report.driver_version, report.vbios_version
            chip = authenticate(report, evidence.certificates, evidence.nonce or report.nonce, self.device_roots, at)
        except NotGenuineError as error:
            result.verdict, result.reason = VERDICT_FAILED, str(error)
            return result
        result.genuine, result.firmware_id_checked = True, report.firmware_id is not None
        result.chip_id, result.chip_name, result.debug = chip.id, chip.name, chip.debug
        rims = await self._compare(report, chip, at, result)
        # The responder knows nothing of the leaf, which the chip issues to its own firmware.
        issued = [*issued_in(chip.chain)[1:], *(pair for rim in rims for pair in issued_in(rim.chain))]
        status = await self.revocations.worst_of(issued, at)
        result.revocation, result.revocation_note = status.revocation, status.note

        failures = [check.reason for check in result.references if check.verdict == VERDICT_FAILED]
        doubts = [check.reason for check in result.references if check.verdict == VERDICT_UNDETERMINED]
        if not chip.family.startswith(_FAMILY_PREFIXES.get(evidence.architecture.upper(), "")):
            failures.append(f"the chip is a {chip.family}, which is not {evidence.architecture}")
        if (chip.debug or evidence.developer_tools) and not allow_debug:
            failures.append("the GPU is in developer-tools mode, which lifts its protections")
        if len(rims) == 2 and (both := sorted(rims[0].allowed.keys() & rims[1].allowed.keys())):
            doubts.append(f"both references give measurement {both[0]}, so they do not belong together")
        if status.revocation == pb.REVOCATION_REVOKED:
            failures.append(status.note)
        elif status.revocation == pb.REVOCATION_UNKNOWN:
            doubts.append(status.note)
        elif status.revocation == pb.REVOCATION_UNCHECKED and self.requires_revocation_check:
            doubts.append(f"revocation is unchecked: {status.note}")
        if not (evidence.nonce and trusts_nonce):
            doubts.append("the verifier gave no nonce, so the report may be a replay")
        result.verdict = VERDICT_FAILED if failures else VERDICT_UNDETERMINED if doubts else VERDICT_PASSED
        result.reason = "; ".join(failures or doubts)
        return result

    async def _compare(self, report: Report, chip: GenuineChip, at: datetime, result: pb.EvidenceResult) -> list[Rim]:
        """Returns the references that could be used."""
        outcomes = await asyncio.gather(*(self._check(each, report, at) for each in wanted_by(report, chip.family)))
        result.references.extend(check for check, _ in outcomes)
        return [rim for _, rim in outcomes if rim]

    async def _check(self, wanted: Wanted, report: Report, at: datetime) -> tuple[pb.ReferenceCheck, Rim | None]:
        check, name = pb.ReferenceCheck(id=wanted.id, verdict=VERDICT_UNDETERMINED), f"the reference {wanted.id}"
        try:
            rim = await self.rims.find(wanted, at)
        except NoAnswerError as error:
            check.reason = f"{name} is missing: {error}"
            return check, None
        except NotGenuineError as error:
            check.verdict, check.reason = VERDICT_FAILED, f"{name} is not genuine: {error}"
            return check, None
        check.mismatched_indexes.extend(rim.mismatches(report))
        if why := rim.chain.why_out_of_date(at):
            check.reason = f"{name} is out of date: its signer {why}"
            return check, None
        if check.mismatched_indexes:
            indexes = ", ".join(map(str, check.mismatched_indexes))
            check.verdict, check.reason = VERDICT_FAILED, f"the measurements differ from {name} at index {indexes}"
        else:
            check.verdict = VERDICT_PASSED
        return check, rim
