"""Commands on the ledger. Those that need cryptography import it late, so that the other commands start quickly."""

from collections import deque
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

from google.protobuf.json_format import MessageToJson

from rackwise import Allocation, FailedPreconditionError
from rackwise._sdk import identity_calls
from rackwise.audit.entries import load_contract, resource_of, tenant_of
from rackwise.facts.price_words import describe_scope
from rackwise.v1 import ledger_pb2 as pb
from rackwise.v1.allocation_pb2 import ShardProgress
from rackwise.v1.credential_pb2 import Credential
from rackwise.v1.event_pb2 import JobAction
from rackwise.v1.price_pb2 import BillingTerms, Price
from rackwise_cli.commands import ledger_exports
from rackwise_cli.commands.ledger_checkpoints import Earlier, conclude, read_checkpoint
from rackwise_cli.connection import Connected
from rackwise_cli.files.writing import writing
from rackwise_cli.options.shared import OnlyTenant, Output
from rackwise_cli.output import Format, local_time, print_json, print_table, show, warn
from rackwise_cli.syntax import Argument, Group, Option
from rackwise_cli.syntax.values import TIME, Time
from rackwise_cli.text.price_text import describe_gap, utc_time

ledger = Group("ledger", "The sealed record of who did what. Example: rackwise ledger list")

_COLUMNS = ("entry", "time", "actor", "action", "subject", "source")


@ledger.command("list")
def list_entries(
    client: Connected,
    action: Annotated[str, Option(help="Such as allocation.granted, or allocation.")] = "",
    actor: Annotated[str, Option(help="Who did it, such as research/ana.")] = "",
    subject: Annotated[str, Option(help="A job, allocation, node, device or domain.")] = "",
    tenant: OnlyTenant = "",
    since: Annotated[Time | None, Option(value=TIME, help="A time, or how long ago, such as 2h.")] = None,
    until: Annotated[Time | None, Option(value=TIME, help="A time, or how long ago. [default: now]")] = None,
    last: Annotated[int, Option("--limit", min=0, help="Only this many of the newest; 0 for all.")] = 50,
    output: Output = Format.TABLE,
) -> None:
    """Show who did what, oldest first. Example: rackwise ledger list --action allocation --since 2h"""
    request = identity_calls.list_ledger_entries(
        action=action,
        actor=actor,
        subject=subject,
        tenant=tenant,
        since=since.ago() if since else None,
        until=until.ago() if until else None,
        newest_first=last > 0,
    ).request
    request.page_size = min(last, request.page_size) or request.page_size
    found = pb.ListLedgerEntriesResponse()
    while not last or len(found.entries) < last:
        page = client.call(request)
        found.MergeFrom(page)
        request.page_token = page.next_page_token
        if not page.next_page_token:
            break
    entries = list(islice(found.entries, last))[::-1] if last else found.entries
    if output is Format.JSON:
        load_contract()
        print_json(
            pb.ListLedgerEntriesResponse(entries=entries, lagging_sources=found.lagging_sources), always=["entries"]
        )
    else:
        print_table(_COLUMNS, map(_row, entries), "No entries.")
    _warn_of_lag(found.lagging_sources)


@ledger.command()
def checkpoint(
    client: Connected,
    file: Annotated[Path | None, Argument(help="Where to keep it. One that is there must be extended.")] = None,
) -> None:
    """Get a signed checkpoint, to keep away from the server. Example: rackwise ledger checkpoint kept.json"""
    from rackwise.audit.checkpoints import fault_in_proof

    earlier = read_checkpoint(file) if file and file.exists() else None
    response = client.get_ledger_checkpoint(earlier_size=earlier.size if earlier else 0)
    _warn_of_lag(response.lagging_sources)
    if earlier and (fault := fault_in_proof(earlier, response.checkpoint, response.consistency_proof)):
        raise FailedPreconditionError(f"{fault.message}. {file} is left as it was.")
    if file is None:
        print_json(response.checkpoint)
        return
    with writing(file) as written:
        written.write(MessageToJson(response.checkpoint).encode() + b"\n")
    extends = f", which extends the {earlier.size} of the last" if earlier else ""
    print(f"{file} has a checkpoint of {response.checkpoint.size} entries{extends}.")


@ledger.command()
def verify(client: Connected, earlier_file: Earlier = None, output: Output = Format.TABLE) -> None:
    """Find altered, dropped or reordered entries, or a rollback. Example: rackwise ledger verify --checkpoint k.json"""
    from rackwise.audit.checkpoints import fault_in_proof

    earlier = read_checkpoint(earlier_file) if earlier_file else None
    result = deque(client.stream(pb.VerifyLedgerRequest(earlier=earlier)), 1)[0]
    if earlier and not result.faults:
        # The server's word is not enough for a rollback, since whoever did it may run the server.
        now = client.get_ledger_checkpoint(earlier_size=earlier.size)
        result.faults.extend(filter(None, [fault_in_proof(earlier, now.checkpoint, now.consistency_proof)]))
    _warn_of_lag(result.lagging_sources)
    conclude(result, earlier, output)


@ledger.command()
def rotate(
    client: Connected,
    reseal: Annotated[bool, Option("--reseal", help="Seal every entry again, and destroy the old keys.")] = False,
    output: Output = Format.TABLE,
) -> None:
    """Seal new entries with a new key. Example: rackwise ledger rotate"""
    result = deque(client.stream(pb.RotateLedgerKeyRequest(reseal=reseal)), 1)[0]
    more = f"{result.resealed_entries} entries were sealed again, and the older keys are destroyed. " if reseal else ""
    show(output, result, f"The ledger now seals with key {result.key_version}. {more}Back up its keys again.")


ledger.add_command(ledger_exports.keygen)
ledger.add_command(ledger_exports.export)
ledger.add_command(ledger_exports.open_export)


def _row(entry: pb.LedgerEntry) -> Sequence[object]:
    record, resource = entry.record, resource_of(entry.record)
    subject = record.key
    if isinstance(resource, Allocation):
        subject = f"{tenant_of(resource)}/{resource.job.id} ({record.key})"
    elif isinstance(resource, ShardProgress):
        subject = f"{resource.tenant}/{resource.job_id} ({resource.allocation_id}) on {resource.shard.node}"
    elif isinstance(resource, Credential):
        subject = f"{resource.holder} ({record.key})"
    elif isinstance(resource, JobAction):
        subject = f"{resource.tenant}/{resource.job_id} ({record.key}): {resource.message}"
    elif isinstance(resource, Price):
        subject = f"{describe_scope(resource)}, from {utc_time(resource.start_time)}: {resource.amount}"
    elif isinstance(resource, BillingTerms) and record.event.action == "usage.forgotten":
        subject = describe_gap(resource.gaps[-1])
    elif isinstance(resource, BillingTerms):
        is_closing = record.event.action == "month.closed"
        subject = f"before {utc_time(resource.closed_until_time)}" if is_closing else resource.currency
    elif isinstance(resource, pb.LedgerNote):
        subject = resource.message
    return entry.index, local_time(record.event.time), record.event.actor, record.event.action, subject, entry.source


def _warn_of_lag(sources: Sequence[str]) -> None:
    if sources:
        warn(f"the newest events of {', '.join(sources)} are not in the ledger yet")
