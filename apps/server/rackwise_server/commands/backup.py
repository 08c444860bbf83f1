"""Backup, restore and the move to PostgreSQL. They import the stores late, so that other commands start quickly."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise_cli.output import warn
from rackwise_cli.syntax import Argument, Option
from rackwise_server.commands import ServerGroup
from rackwise_server.options import StoreOptions

if TYPE_CHECKING:
    from rackwise_server.suite.settings import SuiteSettings

state = ServerGroup(
    "state", "Back up, restore or move the stores and the keys. Example: rackwise state backup monday.zip"
)

File = Annotated[Path, Argument(metavar="FILE.zip", help="The backup.")]
Partial = Annotated[bool, Option("--partial", help="Go on though a store that the fleet has had is missing.")]

_TO_CHECK = """\
The fleet has forgotten all that was done since then. Before you let work in, repeat each of these that was made since:
  holds, drains, feeds marked down, lowered budgets    rackwise facility
  nodes and GPUs that were taken offline or retired    rackwise nodes, rackwise devices
  lowered quotas, suspended and removed tenants        rackwise tenants
  pools that were restricted, and reservations         rackwise pools, rackwise reservations
  prices and spending limits                           rackwise prices, rackwise tenants
  groups that were unmapped, and a changed provider    rackwise sign-in settings
  revoked nodes and services                           rackwise identity list
Every older token is held until an admin runs `rackwise identity confirm`. The next start writes a new admin.token.
Jobs that began since then run on, and keep their GPUs. Those in the backup are not billed until they are confirmed:
`rackwise allocations` shows them."""


class Store(StrEnum):
    """The name of one of the six stores."""

    SCHEDULER = "scheduler"
    INVENTORY = "inventory"
    FACILITY = "facility"
    ATTESTATION = "attestation"
    CREDENTIALS = "credentials"
    LEDGER = "ledger"


@state.command()
def backup(
    file: File,
    options: StoreOptions,
    without_keys: Annotated[bool, Option("--without-keys", help="Leave out the keys and the token.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    partial: Partial = False,
) -> None:
    """Save every store and the keys, while the services run. Example: rackwise state backup monday.zip"""
    from rackwise_server.backups.procedures import back_up

    if file.is_dir() or not file.parent.is_dir():
        raise InvalidArgumentError(f"{file} must name a file in a folder that exists")
    if file.exists() and not force:
        raise InvalidArgumentError(f"{file} exists: add --force to replace it")
    with _settings(options) as settings:
        stores, keys = back_up(settings, file, with_keys=not without_keys, partial=partial)
    if not partial and (elsewhere := sorted({"scheduler", "inventory", "facility", "attestation"} - set(stores))):
        warn(f"there is no store of {', '.join(elsewhere)} here: back up each state folder")
    print(f"Saved {', '.join(stores)} to {file}." + (" It holds the fleet's keys: guard it." if keys else ""))


@state.command()
def restore(
    file: File,
    options: StoreOptions,
    keys_only: Annotated[bool, Option("--keys-only", help="For a standby of attestation.")] = False,
    replace_keys: Annotated[bool, Option("--force", help="Overwrite keys that differ.")] = False,
    partial: Partial = False,
) -> None:
    """Put a backup into a new state folder or an empty database. Example: rackwise state restore monday.zip"""
    from rackwise_server.backups import procedures

    with _settings(options) as settings:
        manifest = procedures.restore(settings, file, keys_only=keys_only, replace_keys=replace_keys, partial=partial)
    what = ["the keys"] if keys_only else [*manifest.stores, *(["the keys"] if manifest.keys else [])]
    print(f"Restored {', '.join(what)}, as of {manifest.time.astimezone():%Y-%m-%d %H:%M:%S}.")
    if not manifest.keys:
        warn(
            f"{file} has no keys. Put this fleet's in {settings.state} before you start attestation: without them, "
            "nodes must join again, and the ledger cannot be read"
        )
    if not keys_only:
        print(_TO_CHECK)


@state.command()
def create(
    store: Annotated[Store, Argument(metavar="STORE", help=f"The one that is lost: {', '.join(Store)}.")],
    options: StoreOptions,
) -> None:
    """Make an empty store in place of one that is lost, and has no backup. Example: rackwise state create facility"""
    from rackwise_server.backups import procedures

    with _settings(options) as settings:
        procedures.create(settings, store.value)
    print(f"Made an empty store for {store.value}. No limit that the old one held applies until you set it again.")
    if store is Store.SCHEDULER:
        print("The tenants' tokens are held until you set their quotas again, and run `rackwise identity confirm`.")


@state.command()
def move(options: StoreOptions) -> None:
    """Move a stopped fleet to PostgreSQL. Example: rackwise state move --database postgresql://rw@db/rackwise"""
    from rackwise_server.backups import procedures

    with _settings(options) as settings:
        if not settings.database:
            raise InvalidArgumentError("--database is required: it says where to move to")
        stores = procedures.move(settings)
    print(f"Moved {', '.join(stores)}. Start the services with --database. The old files are kept, as *.db.moved.")


@contextmanager
def _settings(options: StoreOptions) -> Iterator["SuiteSettings"]:
    from sqlalchemy.exc import DBAPIError

    try:
        yield options.settings()
    except DBAPIError as error:
        raise FailedPreconditionError(f"cannot copy a store: {error.orig}") from None
    except OSError as error:
        raise FailedPreconditionError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
