"""The options that say how often and when a submission's job runs, and where its output goes."""

from typing import Annotated

from rackwise import InvalidArgumentError, limits
from rackwise.facts.arrays import Array, read_array
from rackwise.facts.workloads import LAST_PORT
from rackwise_cli.output import Format
from rackwise_cli.syntax import Option, OptionSet
from rackwise_cli.syntax.values import DURATION, NARROWING, Value

_OTHER_FORMATS = ("yaml", "csv", "wide")


ARRAY = Value("array", read_array, "FIRST-LAST[%MOST]", "0-99, or 0-99%10 for ten at once")


class BatchOptions(OptionSet, heading="How often, and when"):
    """The options that make an array, have it wait for other submissions, and start its jobs again."""

    array: Annotated[Array | None, Option(value=ARRAY, help="One job for each RACKWISE_ARRAY_INDEX.")] = None
    after: Annotated[
        list[str] | None, Option(metavar="JOB", value=NARROWING, help="Start once this has succeeded; repeat it.")
    ] = None
    after_any: Annotated[
        list[str] | None, Option(metavar="JOB", value=NARROWING, help="Start once this has ended; repeat it.")
    ] = None
    retries: Annotated[int, Option(min=0, max=limits.MAX_RETRIES, help="Start a failed job again this often.")] = 0
    backoff: Annotated[
        float | None, Option(value=DURATION, help="The first wait after a failure, which then doubles. [default: 1s]")
    ] = None
    replace_after: Annotated[
        float | None,
        Option(value=DURATION, help="Start it elsewhere after its node's silence. [default: never; 30s for a replica]"),
    ] = None
    no_requeue: Annotated[bool, Option("--no-requeue", help="An eviction ends it, and does not queue it again.")] = (
        False
    )


class ReplicaOptions(OptionSet, heading="A service"):
    """The options that make a submission a service, and say when one of its replicas is ready."""

    replicas: Annotated[int | None, Option(min=0, max=limits.MAX_REPLICAS, help="Keep this many running.")] = None
    port: Annotated[
        int | None, Option(min=0, max=LAST_PORT, help="A ready replica listens here, on $PORT; 0 picks a free one.")
    ] = None
    ready_path: Annotated[str, Option(metavar="/PATH", help="A ready replica also answers a GET of this.")] = ""
    max_unavailable: Annotated[
        int, Option(min=0, max=limits.MAX_REPLICAS, help="An update or a drain may stop this many before it replaces.")
    ] = 0
    update: Annotated[bool, Option("--update", help="Replace the replicas of the live service of this name.")] = False


FormatOrFile = Annotated[
    list[str] | None,
    Option(
        "--output",
        "-o",
        metavar="PATH|json",
        value=NARROWING,
        help="A file for the job's output, such as logs/%j.out. json prints protobuf JSON; repeat it for both.",
    ),
]


def format_and_file(given: list[str] | None) -> tuple[Format, str]:
    """A file that has a format's name is written as ./json."""
    formats = {Format(each.lower()) for each in given or () if each.lower() in list(Format)}
    paths = {each for each in given or () if each.lower() not in list(Format)}
    if len(formats) > 1 or len(paths) > 1:
        raise InvalidArgumentError("--output takes one file and one format; keep one of each")
    if (path := min(paths, default="")).lower() in _OTHER_FORMATS:
        raise InvalidArgumentError(
            f"--output is {path}, but the formats are table and json; for a file, write ./{path}"
        )
    return min(formats, default=Format.TABLE), path
