"""The `attest` commands that need no server. They load the services' code only when they run."""

import json
import secrets
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError
from rackwise.addresses import default_state_folder
from rackwise.text import enum_word
from rackwise.v1 import evidence_pb2 as pb
from rackwise.v1.attestation_pb2 import VERDICT_PASSED
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, print_json, print_table, printable, warn
from rackwise_cli.syntax import Argument, Option
from rackwise_cli.syntax.values import TIME, Time
from rackwise_server.commands import command

if TYPE_CHECKING:
    from rackwise_attestation.nvidia.settings import NvidiaSettings
    from rackwise_node.backends.facts import DeviceFacts
    from rackwise_node.backends.interface import Backend


Roots = Annotated[list[str] | None, Option(metavar="SHA256", help="Pin this root, and not NVIDIA's; repeat it.")]
Nonce = Annotated[str | None, Option(metavar="HEX", help="The 32 bytes that the verifier chose.")]
State = Annotated[Path | None, Option(metavar="FOLDER", envvar="RACKWISE_STATE", help="The state folder.")]
_FLAGS = {
    "rim_service_url": "--rim-service",
    "ocsp_url": "--ocsp",
    "device_roots": "--device-root",
    "rim_roots": "--rim-root",
}


@command()
def verify(
    file: Annotated[Path, Argument(metavar="EVIDENCE.json", help="As NVIDIA's collector writes it.")],
    rims: Annotated[Path | None, Option(metavar="FOLDER", help="A folder of signed reference measurements.")] = None,
    at: Annotated[Time | None, Option(value=TIME, help="Judge as of this time, or this long ago.")] = None,
    nonce: Nonce = None,
    rim_service: Annotated[str | None, Option(metavar="URL", help="Fetch missing references here.")] = None,
    ocsp: Annotated[str | None, Option(metavar="URL", help="Ask about revocation here.")] = None,
    allow_developer_tools: Annotated[bool, Option("--allow-developer-tools", help="Let such a GPU pass.")] = False,
    device_root: Roots = None,
    rim_root: Roots = None,
    state: State = None,
    output: Output = Format.TABLE,
) -> None:
    """Check NVIDIA GPUs' evidence, offline unless given URLs.

    Example: rackwise attest verify gpu.json --rims rims --nonce HEX
    """
    import asyncio

    from rackwise_attestation.nvidia.verifier import Verifier
    from rackwise_attestation.nvidia.web import Web
    from rackwise_server.files.evidence import read_evidence

    when = at.ago() if at else datetime.now(UTC)
    settings = _settings(
        rim_folder=rims,
        rim_service_url=rim_service,
        ocsp_url=ocsp,
        device_roots=device_root,
        rim_roots=rim_root,
        require_revocation_check=ocsp is not None,
    )
    entries = read_evidence(file)
    if nonce is not None:
        entries = [replace(entry, nonce=_nonce(nonce)) for entry in entries]

    # A check as of an earlier time audits a record, and the record says which nonce was chosen then.
    judging = {"allow_debug": allow_developer_tools, "trusts_nonce": nonce is not None or at is not None}

    async def verify_all() -> list[pb.EvidenceResult]:
        web = Web(settings.fetch_timeout_seconds)
        verifier = Verifier.following(settings, (state or default_state_folder()) / "rims", web)
        try:
            return [await verifier.verify(entry, when, **judging) for entry in entries]
        finally:
            await web.close()

    results = asyncio.run(verify_all())
    _warn_of_repeated_chips(results)
    if output is Format.JSON:
        print_json(pb.EvidenceResults(results=results))
    else:
        _print_results(results)
    if any(result.verdict != VERDICT_PASSED for result in results):
        raise SystemExit(1)


@command()
def collect(nonce: Nonce = None) -> None:
    """Print the evidence of this host's confidential GPUs. Example: rackwise attest collect > gpu.json"""
    from rackwise_attestation.nvidia.report import NONCE_BYTES
    from rackwise_attestation.nvidia.verifier import Evidence
    from rackwise_node.backends.interface import BackendError
    from rackwise_node.proofs import confidential
    from rackwise_server.files.evidence import format_evidence

    chosen = secrets.token_bytes(NONCE_BYTES) if nonce is None else _nonce(nonce)
    _, cards = _nvidia_cards()
    if not confidential.is_confidential():
        raise FailedPreconditionError("this host's GPUs are not in confidential mode, so they give no evidence")
    entries = []
    for card in cards:
        try:
            given = confidential.collect(card.uuid, chosen)
        except BackendError as error:
            raise FailedPreconditionError(f"{card.uuid} gave no evidence: {error}") from None
        entries.append(
            Evidence(chosen, given.report, given.certificates, card.architecture.upper(), given.developer_tools)
        )
    print(format_evidence(entries))


@command()
def measure(
    uuids: Annotated[list[str] | None, Argument(metavar="UUID", help="Defaults to all the idle cards.")] = None,
    runs: Annotated[int, Option(min=1, max=100, help="How often to time each.")] = 5,
    output: Output = Format.TABLE,
) -> None:
    """Measure the deadlines for the proof of GPU. Example: rackwise attest measure"""
    import asyncio

    from rackwise_node.proofs import measuring, worker_process

    if (command := worker_process.cupy_worker()) is None:
        raise FailedPreconditionError("the proof of GPU needs CuPy: install rackwise[cuda12] or rackwise[cuda13]")
    measurements = asyncio.run(measuring.measure(_idle_cards(uuids or []), runs, command))
    if output is Format.JSON:
        print_json(pb.WorkMeasurements(measurements=measurements))
        return

    def row(each: pb.WorkMeasurement) -> tuple[str, ...]:
        filled, took = (
            f"{each.filled_mib} of {each.memory_mib} MiB",
            f"{min(each.run_seconds)} to {max(each.run_seconds)} s",
        )
        return each.device_uuid, each.model, filled, took, f"{each.check_seconds} s"

    print_table(("uuid", "model", "filled", "took", "checked in"), map(row, measurements))
    print("\nFor the attestation service's settings:\n\ngpu_proof_deadlines:")
    for model, mib, seconds in dict.fromkeys(
        (each.model, each.memory_mib, each.deadline_seconds) for each in measurements
    ):
        print(f"  - {{model: {json.dumps(model)}, memory_mib: {mib}, seconds: {seconds}}}")


@command()
def fingerprint(state: State = None) -> None:
    """Print the fingerprint of this node's sealing key. Example: rackwise attest fingerprint"""
    from rackwise.sealing.key_files import read_private_key
    from rackwise_node.runner.secrets import KEY_FILE

    print(read_private_key((state or default_state_folder()) / KEY_FILE).public.fingerprint)


def _settings(**given: object) -> "NvidiaSettings":
    from pydantic import ValidationError

    from rackwise_attestation.nvidia.settings import NvidiaSettings

    try:
        settings = NvidiaSettings.model_validate({key: value for key, value in given.items() if value is not None})
    except ValidationError as error:
        field = str(error.errors()[0]["loc"][0])
        form = "a SHA-256 fingerprint in hex" if field.endswith("roots") else "an http or https URL"
        raise InvalidArgumentError(f"{_FLAGS.get(field, field)} must be {form}") from None
    settings.check()
    return settings


def _nonce(text: str) -> bytes:
    from rackwise_server.files.evidence import parse_nonce

    try:
        return parse_nonce(text)
    except ValueError as error:
        raise InvalidArgumentError(f"--nonce: {error}") from None


def _warn_of_repeated_chips(results: list[pb.EvidenceResult]) -> None:
    """Only a warning, since a file may gather reports from different times."""
    first: dict[str, int] = {}
    for number, result in enumerate(results, 1):
        if result.genuine and first.setdefault(result.chip_id, number) != number:
            warn(f"entries {first[result.chip_id]} and {number} are one chip, {printable(result.chip_name)}")


def _print_results(results: list[pb.EvidenceResult]) -> None:
    def row(number: int, each: pb.EvidenceResult) -> tuple[object, ...]:
        versions = each.driver_version, each.vbios_version
        return number, enum_word(each, "verdict"), each.chip_name, *versions, enum_word(each, "revocation")

    numbered = list(enumerate(results, 1))
    print_table(("entry", "verdict", "chip", "driver", "vbios", "revocation"), (row(*each) for each in numbered))
    for number, result in numbered:
        if result.reason:
            print(printable(f"Entry {number}: {result.reason}."))


def _nvidia_cards() -> tuple["Backend", list["DeviceFacts"]]:
    from rackwise_node.backends.nvidia.backend import NvidiaBackend

    backend = NvidiaBackend()
    probe = backend.probe()
    if not probe.devices:
        raise FailedPreconditionError(f"no NVIDIA GPU was found: {probe.detail}")
    return backend, list(probe.devices)


def _idle_cards(uuids: list[str]) -> list["DeviceFacts"]:
    from rackwise_node.proofs.measuring import why_not_idle

    backend, cards = _nvidia_cards()
    if unknown := set(uuids) - {card.uuid for card in cards}:
        raise NotFoundError(f"this host has no NVIDIA GPU {', '.join(sorted(unknown))}")
    idle = []
    for card in (card for card in cards if card.uuid in uuids or not uuids):
        if not (why := why_not_idle(backend, card)):
            idle.append(card)
        elif uuids:
            raise FailedPreconditionError(f"{card.uuid} cannot be measured: {why}")
        else:
            warn(f"{card.uuid} is left out: {why}")
    if not idle:
        raise FailedPreconditionError("no GPU of this host is idle")
    return idle
