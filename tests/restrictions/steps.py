"""An operator who takes random everyday steps on a real fleet, and notes in the model what each one names."""

import shutil
from copy import deepcopy
from dataclasses import replace

import yaml

from rackwise import FailedPreconditionError
from rackwise_cli.files.fleet import read_fleet_file
from rackwise_server.backups import procedures
from rackwise_server.suite.embedded import start_embedded
from rackwise_server.suite.process import Process
from rackwise_server.suite.simulation import plan_simulation
from tests.deployments import SERVICES, write_fleet
from tests.restrictions.model import CARD_WATTS, Model, Restriction, domain_of, host_of
from tests.secure import everything

HOSTS = {"a": "r1", "b": "r1", "c": "r2", "d": "r2"}
TENANTS = ("acme", "lab")
LABELS = (("row", "1"), ("room", "x"), ("rack", "r1"), ("rack", "r2"), ("rack", "R1"), ("rack", "r9"), ("rack", ""))
LABELS += (("site", "FRA"), ("site", ""), ("site", "fra"), ("row", ""))


class Operator:
    def __init__(self, site, chance):
        self.site, self.chance, self.model = site, chance, Model()
        self.tokens, self.revoked = {}, set()
        """Each token's tenant and the holders that it comes from, and the holders that were revoked."""
        self._names = {host: host for host in HOSTS}
        self._own_labels = {host: {"site": "fra", "rack": rack} for host, rack in HOSTS.items()}
        self._backup = None
        self._serial = 0

    async def start(self):
        cards = {"gpus": 2, "model": "T", "power_limit_watts": CARD_WATTS, "attestation": "none"}
        fleet = read_fleet_file(write_fleet(self.site.folder, {"nodes": [{"name": host, **cards} for host in HOSTS]}))
        simulation = plan_simulation(fleet)
        machines = [
            replace(each, name=self._names[each.name], labels=self._own_labels[each.name])
            for each in simulation.machines
        ]
        listen = self.site.addresses.get("scheduler", "127.0.0.1:0")
        process = self.site.processes["up"] = Process(self.site.settings(listen=listen), self.site.clock)
        await start_embedded(process, replace(simulation, machines=machines))
        self.site.addresses = dict.fromkeys(SERVICES, process.address)
        self.admin = self.site.client()

    async def label(self):
        host, (key, value), nodes = self._host(), self.chance.choice(LABELS), await self._nodes()
        change = {"labels": {key: value}} if self.chance.random() < 0.8 else {"remove": [key]}
        await self.admin.label_node(nodes[host].name, **change)
        after = await self._nodes()
        others = [node.labels for other, node in nodes.items() if other != host]
        self.model.relabel(host, nodes[host].labels, after[host].labels, others)

    async def rename(self):
        """The host comes back under another name, or saying something else of where it is. That names nothing."""
        host, (key, value) = self._host(), self.chance.choice(LABELS[:2])
        if self.chance.random() < 0.7:
            self._names[host] = self._new_name(host)
        else:
            self._own_labels[host] = self._own_labels[host] | {key: value}
        await self.site.stop("up")
        await self.start()

    async def apply(self, *, prune=False):
        chance, model, content = self.chance, self.model, {}
        section = chance.choice(["budgets", "tenants", "pools"])
        if section == "budgets":
            domain, hosts = await self._domain()
            given = self._some({"cap_watts": chance.choice([200, 300]), "margin_percent": 40})
            content = {"domain": domain, **given}
        elif section == "tenants":
            content = {
                "name": chance.choice(TENANTS),
                **self._some({"weight": 2, "quota": {"gpus": chance.randint(0, 3)}}),
            }
        else:
            node = (await self._nodes())["d"].name
            content = {"name": "own", **self._some({"nodes": [node], "tenant": "lab", "sharing_ratio": 2})}
        (path := self.site.folder / "applied.yaml").write_text(yaml.safe_dump({section: [content]}))
        file = read_fleet_file(path)
        await self.admin.call(file.budgets_request(prune=prune))
        request = file.tenants_request(prune=prune)
        request.pools.CopyFrom(file.pools_request(prune=prune))
        response = await self.admin.call(request)
        if section == "budgets":
            kept = {} if prune else model.budgets
            model.budgets = kept | {domain: replace(kept.get(domain) or Restriction(domain, hosts), **given)}
        elif section == "tenants":
            model.removed |= {each.before.name for each in response.differences if not each.HasField("after")}
            if (name := content["name"]) in model.removed:
                model.removed.remove(name)
                model.suspended.discard(name)
                model.quotas.pop(name, None)
            model.quotas |= {name: content["quota"]["gpus"]} if "quota" in content else {}
        elif {"nodes", "tenant"} <= content.keys():
            model.private = {"d": "lab"}

    async def prune(self):
        await self.apply(prune=True)

    async def remove(self):
        tenant, force = self.chance.choice(TENANTS), self.chance.random() < 0.5
        if (await self.admin.apply_tenants([], remove=tenant, force=force)).differences:
            self.model.removed.add(tenant)
            self.revoked.update(holders[-1] for each, holders in self.tokens.values() if each == tenant)

    async def suspend(self):
        if (tenant := self.chance.choice(TENANTS)) in self.model.suspended:
            await self.admin.resume_tenant(tenant)
            self.model.suspended.remove(tenant)
        else:
            await self.admin.suspend_tenant(tenant)
            self.model.suspended.add(tenant)

    async def hold(self):
        if len(self.model.holds) > 1:
            await self.unhold()
        domain, hosts = await self._domain()
        held = await self.admin.hold_domain(domain, reason=self._new_name("works"))
        self.model.holds[held.hold.id] = Restriction(domain, hosts)

    async def unhold(self):
        if self.model.holds:
            hold_id = self.chance.choice(list(self.model.holds))
            await self.admin.unhold_domain(self.model.holds[hold_id].domain, hold_id=hold_id)
            del self.model.holds[hold_id]

    async def offline(self):
        name = (await self._nodes())[host := self._host()].name
        if host in self.model.offline:
            await self.admin.bring_online(node=name)
            self.model.offline.remove(host)
        elif not self.model.offline:
            await self.admin.take_offline(node=name)
            self.model.offline.add(host)

    async def retire_and_restore(self):
        name = (await self._nodes())[host := self._host()].name
        await self.admin.retire_node(name)
        try:
            await self.admin.restore_node(name)
        except FailedPreconditionError:
            await self.admin.restore_node(name, force=True)
            for each in (*self.model.budgets.values(), *self.model.holds.values()):
                each.hosts.discard(host)

    async def issue(self):
        tenant = self.chance.choice(TENANTS)
        makers = [token for token, (each, _) in self.tokens.items() if each == tenant and self.is_good(token)]
        maker = self.chance.choice([None, *makers, *makers])
        client = self.site.client(maker) if maker else self.admin
        made = await client.create_token(self._new_name("boss"), "tenant-admin", tenant=tenant)
        self.tokens[made.token] = tenant, (*(self.tokens[maker][1] if maker else ()), made.credential.holder)

    async def revoke(self):
        if good := [holders[-1] for token, (_, holders) in self.tokens.items() if self.is_good(token)]:
            await self.admin.revoke_credentials(holder := self.chance.choice(good))
            self.revoked.add(holder)

    async def restore(self):
        """Takes a backup, or goes back to the last. What it holds is in force again, but no revocation is undone."""
        file, settings = self.site.folder / "backup.zip", self.site.settings()
        await self.site.stop("up")
        if self._backup is None:
            procedures.back_up(settings, file, with_keys=True, partial=False)
            self._backup = deepcopy(self.model)
            await self.start()
            return
        shutil.rmtree(self.site.state)
        procedures.restore(settings, file, keys_only=False, replace_keys=False, partial=False)
        self.model, self._backup = self._backup, None
        await self.start()
        known = {each.holder for each in await everything(self.admin.list_credentials())}
        if good := known & {holders[-1] for token, (_, holders) in self.tokens.items() if self.is_good(token)}:
            await self.admin.confirm_tokens(good)

    def is_good(self, token):
        return self.revoked.isdisjoint(self.tokens[token][1])

    async def _nodes(self):
        return {
            host_of(node.devices[0].uuid): node for node in await everything(self.admin.list_nodes()) if node.devices
        }

    async def _domain(self):
        nodes, level = await self._nodes(), self.chance.choice(["rack"] * 15 + ["site"])
        domain = domain_of(nodes[self._host()].labels, level) or "rack:none"
        return domain, {host for host, node in nodes.items() if domain_of(node.labels, level) == domain}

    def _host(self):
        return self.chance.choice(list(HOSTS))

    def _some(self, fields):
        return {name: value for name, value in fields.items() if self.chance.random() < 0.6}

    def _new_name(self, stem):
        self._serial += 1
        return f"{stem}{self._serial}"
