"""The options that the commands which run services or open their stores share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rackwise_cli.options.shared import pairs
from rackwise_cli.syntax import Option, OptionSet

if TYPE_CHECKING:
    from rackwise_server.suite.settings import SuiteSettings
    from rackwise_server.suite.simulation import HostFlags

_Addresses = partial(Option, metavar="HOST:PORT")


class StoreOptions(OptionSet, heading="Settings"):
    """The options that say where the stores are, and where the other settings come from."""

    state: Annotated[
        Path | None, Option(metavar="FOLDER", help="The state folder. [default: ~/.local/state/rackwise]")
    ] = None
    database: Annotated[
        str | None, Option(metavar="URL", help="Such as postgresql://USER@HOST/NAME. [default: SQLite, in --state]")
    ] = None
    config: Annotated[Path | None, Option(envvar="RACKWISE_CONFIG", help="A YAML file of settings.")] = None
    assignments: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; repeat it.")] = (
        None
    )

    def settings(self, **flags: object) -> "SuiteSettings":
        from rackwise_server.suite.settings import load_settings

        own = {"state": self.state, "database": self.database}
        return load_settings(self.config, pairs("--set", self.assignments), own | flags)


class ListenOptions(OptionSet, heading="Listening"):
    """The options that say where and how a process takes calls. Each has the name of its setting."""

    listen: Annotated[str | None, _Addresses(help="Port 0 takes a free one.")] = None
    metrics_listen: Annotated[str | None, _Addresses(help="Serve Prometheus metrics, to anyone who can connect.")] = (
        None
    )
    insecure: Annotated[bool, Option("--insecure", help="No TLS, and every caller is admin. Loopback only.")] = False


class NodeOptions(OptionSet, heading="The node"):
    """The options that describe this host as a node, or the simulated nodes that stand in for it."""

    simulate: Annotated[Path | None, Option(metavar="FLEET.yaml", help="Simulate this fleet, not this host.")] = None
    node_name: Annotated[
        str | None, Option(metavar="NAME", help="This host's name in the fleet. [default: its host name]")
    ] = None
    label: Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A label of this host.")] = None
    observe_only: Annotated[bool, Option(help="Report this host, and give it no work.")] = False
    force: Annotated[
        bool, Option(help="Accept labels that make a twin of a domain, and a file's budgets without nodes.")
    ] = False

    def flags(self) -> dict[str, Any]:
        """Under the names of their settings."""
        named = {"node_name": self.node_name, "observe_only": self.observe_only, "force_domains": self.force}
        return named | {"labels": pairs("--label", self.label)}

    def over_the_file(self, settings: "SuiteSettings") -> "HostFlags":
        from rackwise_server.suite.simulation import HostFlags

        return HostFlags(self.node_name, pairs("--label", self.label), self.observe_only, settings.force_domains)


class PeerOptions(OptionSet, heading="The other services"):
    """The options that say how one service reaches the others. Each has the name of its setting."""

    server: Annotated[
        str | None, _Addresses("--server", "-s", help="The address of all the other services, as of `rackwise up`.")
    ] = None
    inventory: Annotated[str | None, _Addresses(help="Its addresses. [default: 127.0.0.1:7401]")] = None
    scheduler: Annotated[str | None, _Addresses(help="Its addresses. [default: 127.0.0.1:7400]")] = None
    facility: Annotated[str | None, _Addresses(help="Its addresses. [default: 127.0.0.1:7402]")] = None
    attestation: Annotated[str | None, _Addresses(help="Its addresses. [default: 127.0.0.1:7403]")] = None
    join_token: Annotated[
        str | None,
        Option(metavar="TOKEN", help="For the first start on another host, from `rackwise identity join-token`."),
    ] = None
