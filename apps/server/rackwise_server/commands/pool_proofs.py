"""The `attest` command that checks a proof of a pool's capacity."""

from pathlib import Path
from typing import Annotated

from google.protobuf import json_format

from rackwise.text import enum_word
from rackwise.v1 import attestation_pb2 as pb
from rackwise_cli.connection import Server, connect
from rackwise_cli.files.text import file_error, read_text
from rackwise_cli.options.shared import Output
from rackwise_cli.output import Format, local_time, print_json, print_table, printable
from rackwise_cli.syntax import Argument, Option
from rackwise_server.commands import command


@command()
def verify_pool(
    file: Annotated[Path, Argument(metavar="PROOF.json", help="As prove-pool prints it.")],
    key_file: Annotated[Path | None, Option("--key", help="Check it with this shared key, and no server.")] = None,
    challenge: Annotated[str | None, Option(metavar="TEXT", help="Fail unless it answers these words.")] = None,
    server: Server = None,
    output: Output = Format.TABLE,
) -> None:
    """Check a proof of a pool, and show what it proves. Example: rackwise attest verify-pool proof.json"""
    try:
        proof = json_format.Parse(read_text(file, 1 << 20), pb.PoolProof())
    except json_format.ParseError as error:
        raise file_error(file, None, f"is not a proof of a pool: {str(error).splitlines()[0][:200]}") from None
    if challenge not in (None, proof.challenge):
        response = pb.VerifyPoolProofResponse(verdict=pb.VERDICT_FAILED)
    elif key_file:
        from rackwise.runtime.identity.shared_key import read_shared_key
        from rackwise_attestation.attestors.shared_key import verify_pool_proof

        response = verify_pool_proof(read_shared_key(key_file), proof)
    else:
        with connect(server) as client:
            response = client.verify_pool_proof(proof)
    if output is Format.JSON:
        print_json(response)
    else:
        _print_pool(proof, response)
    if response.verdict != pb.VERDICT_PASSED:
        raise SystemExit(1)


def _print_pool(proof: pb.PoolProof, response: pb.VerifyPoolProofResponse) -> None:
    if response.verdict != pb.VERDICT_PASSED:
        print("Failed: the proof was altered, was made with another key, or answers another challenge.")
        return
    since = {None: "", True: ", and still does", False: ", and has changed since"}
    current = response.current if response.HasField("current") else None
    print(printable(f"Passed: pool {proof.pool} stood so at {local_time(proof.time)}{since[current]}."))
    print_table(
        ("class", "reserved gpus", "used", "available"),
        (
            (enum_word(each, "workload_class"), *(f"{milli / 1000:.10g}" for milli in figures))
            for each in response.snapshot.classes
            for figures in [(each.reserved_gpu_milli, each.used_gpu_milli, each.available_gpu_milli)]
        ),
    )
