"""What the `ledger` commands share: a kept checkpoint, and the outcome of a verification against it."""

from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import Parse, ParseError

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise._sdk.credentials import read_ascii
from rackwise.text import enum_word
from rackwise.v1 import ledger_pb2 as pb
from rackwise_cli.output import Format, print_json, printable
from rackwise_cli.syntax import Option

Earlier = Annotated[
    Path | None, Option("--checkpoint", metavar="FILE", help="An earlier checkpoint, which it must extend.")
]


def conclude(result: pb.VerifyLedgerResponse, earlier: pb.LedgerCheckpoint | None, output: Format) -> None:
    if output is Format.JSON:
        print_json(result, always=["faults"])
    elif not result.faults:
        extends = f", and extends the checkpoint of {earlier.size}" if earlier else ""
        print(f"The ledger is intact: {result.entries} entries under the root {result.checkpoint.root.hex()}{extends}.")
    else:
        for fault in result.faults:
            print(printable(f"{enum_word(fault, 'kind')}: {fault.message}"))
    if faults := len(result.faults) + result.more_faults:
        raise FailedPreconditionError(f"the ledger is not intact: {faults} fault{'s' * (faults > 1)}")


def read_checkpoint(path: Path) -> pb.LedgerCheckpoint:
    from rackwise.audit.checkpoints import is_signed

    try:
        checkpoint = Parse(read_ascii(path), pb.LedgerCheckpoint())
    except (ParseError, TypeError) as error:
        raise InvalidArgumentError(
            f"{path} is not a checkpoint as `rackwise ledger checkpoint` writes it: {error}"
        ) from None
    if not is_signed(checkpoint):
        raise InvalidArgumentError(f"the checkpoint in {path} is not as it was signed")
    return checkpoint
