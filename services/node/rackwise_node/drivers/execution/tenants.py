"""Keeps the remote commands of different tenants apart."""

import os
from collections.abc import Iterable
from pathlib import Path

from rackwise.errors import FailedPreconditionError
from rackwise_node.drivers.execution.policy import User
from rackwise_node.runner.hooks.sandbox import sandbox_of
from rackwise_node.runner.shard import Shard
from rackwise_node.settings import NodeSettings
from rackwise_node.supervisor.confinement import Sandbox

_DEFAULT_TENANT = "default"


def sandbox_for(shard: Shard, tenant: str, user: User, settings: NodeSettings, homes: Path) -> Sandbox | None:
    if sandbox := sandbox_of(shard):
        sandbox["folders"] = own_home(tenant, user, settings, homes) | sandbox["folders"]
    return sandbox


def own_home(tenant: str, user: User, settings: NodeSettings, homes: Path) -> dict[str, str]:
    """Tenants that share an account each have a home of their own in its place. The default tenant has the real one."""
    home = Path(user.home)
    # An account such as nobody or daemon has a folder of the system for its home, or none.
    has_home = home.is_dir() and home.stat().st_uid == user.uid
    if not has_home or tenant == _DEFAULT_TENANT or not _is_shared(user.name, settings):
        return {}
    homes.mkdir(mode=0o700, exist_ok=True)
    (own := homes / f"{tenant}@{user.name}").mkdir(mode=0o700, exist_ok=True)
    os.chown(own, user.uid, user.gid)
    return {user.home: str(own)}


def require_only_tenant(tenant: str, running: Iterable[str], obstacle: str) -> None:
    """For a service that cannot keep tenants apart."""
    if set(running) - {tenant}:
        raise FailedPreconditionError(
            f"it runs another tenant's command, and cannot keep tenants apart: {obstacle}", reason="ONE_TENANT_ONLY"
        )


def _is_shared(account: str, settings: NodeSettings) -> bool:
    tenants = {key.partition("/")[0] for key, name in settings.execute_users.items() if name == account}
    return account == settings.execute_user or len(tenants) > 1
