"""The `ledger` commands for an auditor: a key, an export sealed to it, and opening that."""

from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import MessageToJson

from rackwise import InvalidArgumentError
from rackwise.audit.entries import load_contract
from rackwise.v1 import ledger_pb2 as pb
from rackwise_cli.commands.ledger_checkpoints import Earlier, conclude, read_checkpoint
from rackwise_cli.connection import Server, connect
from rackwise_cli.files.writing import writing
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, warn
from rackwise_cli.syntax import Argument, Option, command

Force = Annotated[bool, Option("--force", help="Replace the file if it exists.")]


@command()
def keygen(file: Annotated[Path, Argument(help="For the private key; FILE.pub gets the public one.")]) -> None:
    """Make an auditor's post-quantum key pair. Needs no server. Example: rackwise ledger keygen auditor.key"""
    from rackwise.sealing import PrivateKey, key_files

    public, key = Path(f"{file}.pub"), PrivateKey.generate()
    for path in (file, public):
        if path.exists():
            raise InvalidArgumentError(f"{path} exists, and what was sealed to its key would be lost with it")
    key_files.write_private_key(file, key)
    key_files.write_recipient_key(public, key.public)
    print(f"Keep {file} secret, and give {public} to an admin. Its fingerprint is {key.public.fingerprint}.")


@command()
def export(
    file: Annotated[Path, Argument(help="The export to write.")],
    to: Annotated[Path, Option(metavar="KEY.pub", help="The auditor's public key.")],
    force: Force = False,
    server: Server = None,
) -> None:
    """Seal the whole ledger to an auditor's key. Example: rackwise ledger export audit.sealed --to auditor.key.pub"""
    from rackwise.audit.exports import write_export
    from rackwise.sealing import key_files

    key = key_files.read_recipient_key(to)
    if file.exists() and not force:
        raise InvalidArgumentError(f"{file} exists: add --force to replace it")
    with writing(file) as written, connect(server) as client:
        parts = client.stream(pb.ExportLedgerRequest(recipient_key=key.to_bytes()))
        write_export(written, (part.sealed_part for part in parts))
    print(f"{file} can be opened only with the key {key.fingerprint}.")


@command("open")
def open_export(
    file: Annotated[Path, Argument(help="An export.")],
    key: Annotated[Path, Option(help="The auditor's private key.")],
    earlier_file: Earlier = None,
    entries: Annotated[Path | None, Option(help="Write the entries here, one JSON object a line.")] = None,
    force: Force = False,
    output: Output = Format.TABLE,
) -> None:
    """Open and verify an export. Needs no server. Example: rackwise ledger open audit.sealed --key auditor.key"""
    from rackwise.audit.exports import Export, ExportFault
    from rackwise.sealing import key_files

    earlier = read_checkpoint(earlier_file) if earlier_file else None
    private, result = key_files.read_private_key(key), pb.VerifyLedgerResponse(done=True)
    if entries and entries.exists() and not force:
        raise InvalidArgumentError(f"{entries} exists: add --force to replace it")
    try:
        with file.open("rb") as sealed:
            opened = Export(sealed, private, earlier)
            result.checkpoint.CopyFrom(opened.checkpoint)
            _keep_entries(opened.entries(), entries)
            result.entries = opened.checkpoint.size
    except OSError as error:
        raise InvalidArgumentError(f"cannot read {file}: {error.strerror}") from None
    except ExportFault as error:
        result.faults.append(error.fault)
    if not (earlier or result.faults):
        warn(f"without --checkpoint, check that {result.checkpoint.public_key.hex()} is this ledger's signing key")
    conclude(result, earlier, output)


def _keep_entries(entries: Iterable[pb.LedgerEntry], path: Path | None) -> None:
    """The file appears only if all of them verify."""
    if path is None:
        deque(entries, 0)
        return
    load_contract()
    with writing(path) as written:
        written.writelines(MessageToJson(entry, indent=None).encode() + b"\n" for entry in entries)
