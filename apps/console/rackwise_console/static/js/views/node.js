// One node: its status, where it stands, its repair, and each GPU's health, check, owners, MIG slots and verdict.

import { setLocation } from "../dialogs/location.js";
import { bringOnline, clearQuarantine, requestCheck, takeOffline } from "../dialogs/nodes.js";
import { h } from "../dom.js";
import { UNKNOWN, count, domainTitle, gpus, isLater, mib, moment, period, share, watts, words } from "../format.js";
import { badge, emptyState, facts, heading, missingNote, table } from "../parts/blocks.js";
import { button } from "../parts/fields.js";
import { modelsOf, nodeBadges } from "../parts/gpu_cells.js";
import { migSlots } from "../parts/mig_slots.js";
import { statusBadge, statusNote } from "../parts/status.js";
import { heartbeat, lastCheck, repairCard, versionsOf } from "../parts/upkeep.js";
import { itemLink, linkTo } from "../route.js";
import { may, seesFleet } from "../session.js";

const VERDICT_TONES = { passed: "good", failed: "bad", undetermined: "warn" };
const LOCATION_KEYS = ["site", "room", "row", "rack", "pdu"];

export const node = {
  title: (route) => route.name,
  source: "node",
  render: ({ route, data, instead }) => [
    heading({ title: route.name, back: "Nodes", badges: data && nodeBadges(data.node) }, data && controls(data.node)),
    instead ?? [
      missingNote(data.missing),
      statusNote(data.node),
      notes(data),
      summary(data.node),
      repairCard(data.node, data.repair_limit),
      devices(data.node),
    ],
  ],
};

const isInFleet = (of) => of.state !== "retired";
const mayCheck = (of, device) =>
  may("RequestCheck") && isInFleet(of) && of.version && !of.observe_only && device.state === "present";

function controls(of) {
  const target = { node: of.name };
  const mark = of.offline_mark;
  const mayMark = may("TakeOffline") && isInFleet(of);
  return [
    may("LabelNode") && button("Set location", () => setLocation(of)),
    of.devices.some((device) => mayCheck(of, device)) && button("Check", () => requestCheck(target)),
    mayMark && !mark && button("Take offline", () => takeOffline(target, false)),
    mayMark && !mark?.drain && button("Drain", () => takeOffline(target, true)),
    may("BringOnline") && mark && button("Bring online", () => bringOnline(target, of.name), { tone: "primary" }),
  ];
}

function notes({ node: { offline_mark: mark, host_faults = [], rdma_fault, kept_labels_reason }, holds }) {
  const planned = ({ domain, drain, reason, ...times }) =>
    `A ${drain ? "drain of" : "hold on"} ${domain} is planned${period(times)}${reason ? `: ${reason}` : "."}`;
  const warnings = [
    ...holds.filter((hold) => isLater(hold.start_time)).map(planned),
    rdma_fault && `It takes no job that spans nodes: ${rdma_fault}`,
    kept_labels_reason && `It keeps its earlier location: ${kept_labels_reason}`,
  ];
  return [
    mark && h("p.muted", `Taken offline by ${mark.actor} on ${moment(mark.create_time)}.`),
    host_faults.map((fault) => h("p.note.bad", `The host has a fault: ${fault}`)),
    warnings.filter(Boolean).map((text) => h("p.note.warn", text)),
  ];
}

function summary(of) {
  const domain = (name) => h("a.chip", { href: itemLink("power", name) }, domainTitle(name));
  const labels = Object.entries(of.labels ?? {}).filter(([key]) => !LOCATION_KEYS.includes(key));
  const jobs = seesFleet() ? count(of.allocations ?? 0, "job") : "Your tenant's";
  return h(
    "section.card.padded",
    facts([
      ["Location", of.domains.length > 0 && h("div.badges", of.domains.map(domain))],
      ["Hardware", modelsOf(of.devices)],
      ["Host", `${gpus(of.cpu_milli)} cores, ${mib(of.host_memory_mib)}`],
      of.idle_watts && ["Draw at idle", watts(of.idle_watts)],
      seesFleet() && ["Last heartbeat", heartbeat(of)],
      seesFleet() && ["Node service", of.version],
      ["Driver", versionsOf(of, "driver_version")],
      versionsOf(of, "cuda_version") && ["CUDA", versionsOf(of, "cuda_version")],
      ["Jobs", h("a", { href: linkTo("jobs", { node: of.name }) }, jobs)],
      labels.length > 0 && [
        "Labels",
        h(
          "div.badges",
          labels.map(([key, value]) => h("span.chip", `${key}=${value}`)),
        ),
      ],
    ]),
  );
}

function devices(of) {
  const { devices: all, detection_notes = [] } = of;
  if (!all.length) return emptyState("No GPUs", detection_notes.join(" · ") || "This node reports none.");
  const columns = [
    ["GPU", identity],
    ["Status", health],
    seesFleet() && ["Last check", lastCheck],
    seesFleet() && ["Pool", (device) => device.pool ?? UNKNOWN],
    seesFleet() && ["Owner", owners],
    all.some((device) => device.mig) && ["MIG slots", (device) => (device.mig ? migSlots(device.mig) : UNKNOWN)],
    seesFleet() && ["Verdict", verdict],
    may("TakeOffline") && isInFleet(of) && ["", (device) => deviceControls(of, device)],
  ].filter(Boolean);
  const row = (device) => ({ key: device.uuid, cells: columns.map(([, cell]) => cell(device)) });
  return table(
    "GPUs",
    columns.map(([title]) => title),
    all.map(row),
  );
}

function identity({ uuid, model, memory_mib, power_limit_watts, driver_version }) {
  const about = [model, memory_mib && mib(memory_mib), power_limit_watts && watts(power_limit_watts)];
  return [
    h("code", uuid),
    h("p.muted", { title: driver_version && `Driver ${driver_version}` }, about.filter(Boolean).join(" · ")),
  ];
}

function health(device) {
  const { status, health_reason: reason, offline_mark: mark } = device;
  // Why a GPU is healthy is seldom worth a line.
  if (status.tone === "good") return badge(status.word, status.tone, reason);
  const fault = device.health !== "healthy" && reason;
  return [statusBadge(device), [status.why || fault, mark?.reason].map((each) => each && h("p.muted", each))];
}

function owners({ holders, foreign_use: foreign }) {
  const owner = ({ allocation_id: id, tenant, job_id, state, grant }) =>
    h(
      "p",
      { key: id },
      h("a", { href: itemLink("jobs", id) }, `${tenant}/${job_id}`),
      " ",
      h("span.muted.unbroken", share(grant)),
      " ",
      state !== "active" && badge(words(state), "warn"),
    );
  if (!holders?.length && !foreign) return h("span.muted", holders ? "Idle" : UNKNOWN);
  return [holders?.map(owner), foreign && badge("Foreign use", "warn", "Processes that Rackwise did not grant")];
}

function verdict({ verdict: given }) {
  if (!given) return h("span.muted", "None");
  const hasExpired = given.verdict === "passed" && given.expire_time * 1000 < Date.now();
  const title = `Counts until ${moment(given.expire_time)}`;
  return [
    hasExpired ? badge("Expired", "warn", title) : badge(words(given.verdict), VERDICT_TONES[given.verdict], title),
    h("p.muted", given.reason ?? words(given.tier)),
  ];
}

function deviceControls(of, device) {
  const { uuid, offline_mark: mark, health: state, holders } = device;
  const target = { device_uuid: uuid };
  const control = (text, onclick) => button(text, onclick, { label: `${text}: ${uuid}`, tone: "quiet" });
  return h(
    "div.actions.end",
    state === "quarantined" && control("Clear quarantine", () => clearQuarantine(device)),
    mayCheck(of, device) && control("Check", () => requestCheck(target)),
    holders?.length > 0 && !mark?.drain && control("Drain", () => takeOffline(target, true)),
    mark
      ? control("Bring online", () => bringOnline(target, of.name))
      : control("Take offline", () => takeOffline(target, false)),
  );
}
