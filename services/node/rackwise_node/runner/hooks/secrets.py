"""Opens a job's secrets for a workload that the node starts."""

from dataclasses import dataclass

from rackwise_node.runner.hooks.hook import Hook
from rackwise_node.runner.secrets import JobSecrets
from rackwise_node.runner.shard import Prepared, Shard


@dataclass(frozen=True, slots=True)
class SecretsHook(Hook):
    """Fetches the job's secrets. They are kept only in the workload's environment, so nothing is left to undo."""

    name = "secrets"

    secrets: JobSecrets

    def applies(self, prepared: Prepared) -> bool:
        return prepared.workload.has_secrets

    async def run(self, shard: Shard, prepared: Prepared) -> None:
        prepared.secrets = await self.secrets.variables(prepared.assigned, prepared.workload.escrowed_secrets)
