"""The `attest` command that hands a job its secrets."""

from typing import Annotated

from rackwise._sdk.jobs import job
from rackwise.text import enum_word
from rackwise.v1.secret_pb2 import GetSealingKeysResponse
from rackwise_cli.connection import Connected
from rackwise_cli.files.secrets import read_secrets
from rackwise_cli.lookup import find_job
from rackwise_cli.options.shared import JobOrAllocation, Output, Tenant, Trust
from rackwise_cli.output import Format, print_json, print_table
from rackwise_cli.syntax import Argument, Option, command


@command()
def secret(
    client: Connected,
    name: JobOrAllocation,
    files: Annotated[
        list[str],
        Argument(metavar="NAME=FILE", help="Each secret, and the file that holds it; - is the standard input."),
    ],
    trust: Annotated[Trust | None, Option(help="The lowest tier of proof to seal to.")] = None,
    fingerprint: Annotated[
        list[str] | None, Option(metavar="SHA256", help="Seal only to this node key; repeat it.")
    ] = None,
    tenant: Tenant = "",
    output: Output = Format.TABLE,
) -> None:
    """Seal secrets that only a job's attested nodes can open. Example: rackwise attest secret train TOKEN=token.txt"""
    from rackwise.facts.proofs import key_digest
    from rackwise.job_secrets import hand_over

    secrets, tier = read_secrets(files), job("any", trust=trust or "").min_trust_tier
    pinned = [each.strip().lower() for each in fingerprint or ()]
    keys = hand_over(client, find_job(client, name, tenant).id, secrets, min_trust_tier=tier, fingerprints=pinned)
    if output is Format.JSON:
        print_json(GetSealingKeysResponse(keys=keys))
        return
    rows = ((key.node, enum_word(key, "tier").replace(" ", "-"), key_digest(key.key).hex()) for key in keys)
    print_table(("sealed to", "tier", "fingerprint"), rows)
