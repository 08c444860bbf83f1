"""The hosts, and what inventory, attestation and the meters come to say of them."""

from dataclasses import asdict

from rackwise.facts.annotations import SUBMISSIONS_LABEL
from rackwise.runtime.messages import copy_of
from rackwise.snapshots import snapshot_of
from rackwise.v1 import attestation_pb2, device_pb2, inventory_pb2, power_pb2
from rackwise_node.backends.mig_catalogue import catalogue_profiles

H100, A100, L4 = "NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB", "NVIDIA L4"
RACKS, PDUS = ("r1", "r2", "r3"), ("p1", "p2", "p3")
CPU_MILLI = 32_000
# Memory in MiB, the power limit in watts, and the name in the MIG catalogue.
_CARDS = {H100: (81_559, 700, "H100-80GB"), A100: (40_960, 400, "A100-40GB"), L4: (23_034, 72, None)}
_FLEET = [(H100, 8), (H100, 4), (H100, 4), (A100, 4), (A100, 4), (A100, 2), (L4, 2), (L4, 2)]


def _host(name, model, gpus, labels):
    memory_mib, watts, mig_name = _CARDS[model]
    host = inventory_pb2.Node(
        name=name, cpu_milli=CPU_MILLI, host_memory_mib=256_000, idle_watts=200, labels=labels, state="NODE_STATE_READY"
    )
    for index in range(gpus):
        device = host.devices.add(
            uuid=f"{name}-{index}",
            node=name,
            model=model,
            memory_mib=memory_mib,
            grantable_memory_mib=memory_mib,
            power_limit_watts=watts,
            min_power_limit_watts=watts // 3,
            power_cappable=True,
            supports_mps=True,
            supports_time_slicing=True,
            supports_swapping=True,
            health=device_pb2.HEALTH_HEALTHY,
            state=device_pb2.DEVICE_STATE_PRESENT,
        )
        if mig_name:
            profiles = [asdict(each) for each in catalogue_profiles(mig_name, memory_mib)]
            device.mig.CopyFrom(device_pb2.Mig(profiles=profiles, manageable=True, switchable=True))
    return host


class Hardware:
    def __init__(self, world):
        self._world, self._chance = world, (chance := world.chance("hardware"))
        self._inventory, self._attestation = world.publishers["inventory"], world.publishers["attestation"]
        self.metered_from = {}
        self.sound = {}
        """Each host as it is with nothing wrong."""
        for number, (model, gpus) in enumerate(_FLEET, 1):
            labels = {"rack": chance.choice(RACKS), "pdu": ",".join(sorted(chance.sample(PDUS, chance.randint(1, 2))))}
            labels[SUBMISSIONS_LABEL] = "commands"
            self.sound[f"n{number}"] = _host(f"n{number}", model, gpus, labels)
        self.uuids = [device.uuid for host in self.sound.values() for device in host.devices]
        # The rest join later, unless shared limits are judged: a new host's own draw can take a rack over.
        for name in chance.sample(list(self.sound), len(self.sound) - 2 * (not world.shares_power)):
            self.mend(name)

    def is_up(self, name):
        return name in self._inventory.now and self._inventory.now[name].state != inventory_pb2.NODE_STATE_SILENT

    def mend(self, name, verdict_seconds=300):
        self._inventory.publish(name, self.sound[name])
        self._judge(self.sound[name], attestation_pb2.VERDICT_PASSED, verdict_seconds)

    def churn(self):
        chance = self._chance
        name = chance.choice(list(self.sound))
        if name not in self._inventory.now or chance.random() < 0.5:
            troubled = [each for each, host in self.sound.items() if self._inventory.now.get(each) != host]
            self.mend(chance.choice(troubled or [name]))
            return
        host = copy_of(self._inventory.now[name])
        device = chance.choice(host.devices)
        kind = chance.choice(["silent", "retired", "reboot", "moved", "renumbered", "ill", "lost", "foreign"])
        match kind := "silent" if self._world.shares_power and kind in ("retired", "moved") else kind:
            case "silent":
                host.state = inventory_pb2.NODE_STATE_SILENT
            case "retired":
                host.state = inventory_pb2.NODE_STATE_RETIRED
            case "reboot":
                host.boot_id = f"boot-{len(self._inventory.changes)}"
            case "moved":
                host.labels["rack"] = chance.choice(RACKS)
            case "renumbered":
                for each in host.devices:
                    each.pci_address = f"0000:{chance.randrange(256):02x}:00.0"
            case "ill":
                for each in chance.sample(list(host.devices), len(host.devices) // 2):
                    each.health = chance.choice(["HEALTH_UNHEALTHY", "HEALTH_UNKNOWN", "HEALTH_QUARANTINED"])
            case "lost":
                for each in chance.choice([[device], host.devices]):
                    each.state = device_pb2.DEVICE_STATE_MISSING
            case "foreign":
                device.foreign_use.processes = 1
        self._world.fault(f"node {kind}")
        self._inventory.publish(name, host)

    async def attest(self):
        verdict = self._chance.choice(["VERDICT_FAILED", "VERDICT_FAILED", "VERDICT_UNDETERMINED"])
        hosts = self._chance.sample(list(self._inventory.now), 2)
        for name in hosts:
            self._judge(self._inventory.now[name], verdict, 90)
        await self._world.wait(self._chance.uniform(0, 5))
        for name in hosts:
            self._judge(self._inventory.now[name], "VERDICT_PASSED", self._chance.choice([3, 20, 300]))

    def read_meters(self):
        chance, now = self._chance, self._world.clock.after(0)
        self._world.publishers["facility"].meters = meters = [
            power_pb2.Meter(
                kind=power_pb2.METER_KIND_GPU,
                subject=uuid,
                watts=chance.randrange(700),
                read_time=now,
                silent=chance.random() < 0.1,
            )
            for uuid in chance.sample(self.uuids, chance.choice([0, 3, 10]))
        ]
        for meter in meters:
            self.metered_from.setdefault(meter.subject, self._world.disk.revision)

    def _judge(self, host, verdict, seconds):
        for device in host.devices:
            given = attestation_pb2.DeviceVerdict(
                device_uuid=device.uuid,
                verdict=verdict,
                tier=1,
                snapshot_digest=snapshot_of(host, device).digest(),
                judge_time=self._world.clock.after(0),
                expire_time=self._world.clock.after(seconds),
            )
            self._attestation.publish(device.uuid, given)
