// The tables of a job's page: its attempts, its cards, and an array's or a service's jobs.

import { h } from "../dom.js";
import { count, mib, moment, number, span, UNKNOWN, watts, words } from "../format.js";
import { badge, bar, emptyState, table, tabs } from "./blocks.js";
import { capital, ending, granted, jobLink, nodeLinks, statusBadge, waitingNote } from "./job_text.js";
import { pager } from "./pager.js";

const NODES_NAMED = 4;
const STATES = ["running", "waiting", "succeeded", "failed", "cancelled"];

const titled = (title, ...content) => h("section.stack", h("h2", title), content);
const some = (nodes = []) => [nodeLinks(nodes.slice(0, NODES_NAMED)), nodes.length > NODES_NAMED && ", …"];
const exit = ({ exit_status, signal }) =>
  exit_status === undefined ? UNKNOWN : `${exit_status}${signal ? ` (${signal})` : ""}`;
const ran = ({ start_time, end_time }) =>
  start_time && end_time && h("p.muted", `After ${span(Math.max(end_time - start_time, 0))}`);

function use({ gpu_use: { readings, mean_utilization_percent: mean = 0, peak_memory_mib = 0 } = {}, power }) {
  return [
    readings ? [h("p", `${Math.round(mean)}% on average`), h("p.muted", `At most ${mib(peak_memory_mib)}`)] : UNKNOWN,
    power?.held_back > 0 && h("p.muted", `Held back by its power limit for ${span(power.held_back)}`),
  ];
}

export function attemptsOf(route, { attempts = [], may }) {
  function row(attempt) {
    const { number: index, start_time, end_time } = attempt;
    const output = may.includes("read") && start_time && attempts.length > 1;
    const href = jobLink(route.name, { index: route.query.index, attempt: index });
    return {
      key: index,
      cells: [
        [
          `Attempt ${index}`,
          output && h("p.muted", h("a", { href, "aria-label": `Output of attempt ${index}` }, "Output")),
        ],
        some(attempt.nodes),
        moment(start_time),
        [moment(end_time), ran(attempt)],
        end_time ? ending(attempt) : "It runs now",
        exit(attempt),
        use(attempt),
      ],
    };
  }

  const columns = ["Attempt", "Nodes", "Started", "Ended", "Outcome", "Exit status", "GPU use"];
  return (
    attempts.length > 0 &&
    titled(
      "Attempts",
      table("Attempts", columns, attempts.toReversed().map(row)),
      attempts[0].number > 1 && h("p.muted", `Only the newest ${attempts.length} are recorded.`),
    )
  );
}

export function cardsOf({ allocation: { shards = [], state, power } = {}, readings = {}, shards: total }) {
  const isHolding = state === "active" || state === "evicting";

  function now(grant) {
    const {
      utilization_percent: busy,
      memory_used_mib: used,
      power_watts: draw,
      power_limit_watts,
    } = readings[grant.uuid] ?? {};
    const isShared = grant.compute_milli < 1000;
    const limit =
      power_limit_watts ??
      power?.limit_watts ??
      grant.power_cap_watts ??
      (grant.power_basis === "derived" ? grant.power_watts : undefined);
    const ofCard = isShared && h("p.muted", "Of the whole card");
    return [
      busy === undefined
        ? "No reading"
        : [h("p", `${busy}%`), bar(`Use of ${grant.uuid}`, busy, 100, { calm: true }), ofCard],
      used === undefined
        ? UNKNOWN
        : [h("p", mib(used), !isShared && grant.memory_mib && ` of ${mib(grant.memory_mib)}`), ofCard],
      limit === undefined
        ? UNKNOWN
        : [h("p", watts(limit)), draw !== undefined && h("p.muted", `Draws ${watts(draw)}`), ofCard],
    ];
  }

  function rows(shard) {
    const place = [
      nodeLinks([shard.node]),
      isHolding && shard.power_watts && h("p.muted", `${watts(shard.power_watts)} booked for this job`),
      !isHolding && shard.state !== "freed" && h("p.muted", "Not reset yet"),
      shard.reset_error && h("p.muted", shard.reset_error),
    ];
    if (!shard.devices) return [{ key: shard.node, cells: [place, "None", ...(isHolding ? ["", "", ""] : [])] }];
    return shard.devices.map((grant, index) => ({
      key: `${shard.node}/${index}`,
      cells: [
        index ? nodeLinks([shard.node]) : place,
        [h("p", granted(grant)), h("p.muted", h("code", grant.uuid))],
        ...(isHolding ? now(grant) : []),
      ],
    }));
  }

  const columns = ["Node", "GPU", ...(isHolding ? ["Use", "Memory in use", "Power limit"] : [])];
  return (
    shards.length > 0 &&
    titled(
      isHolding ? "GPUs" : "The GPUs that it had",
      table("Placement", columns, shards.flatMap(rows)),
      total > shards.length && h("p.muted", `And ${count(total - shards.length, "more node")}.`),
    )
  );
}

export function membersOf(route, { summary, members, state: chosen, next, endpoints }) {
  const isService = summary.kind === "service";
  const { counts = {} } = summary;
  const present = STATES.filter((state) => counts[state] || state === chosen);
  const titles = isService
    ? { live: "Current", all: "All" }
    : {
        all: "All",
        ...Object.fromEntries(present.map((state) => [state, `${words(state)} ${number(counts[state])}`])),
      };
  const links = Object.fromEntries(
    Object.entries(titles).map(([word, title]) => [title, jobLink(summary.id, { state: word })]),
  );

  function row(member) {
    const { id, index, state, last, waiting, message, stopping } = member;
    const hasEnded = !["running", "waiting"].includes(state);
    const said = hasEnded
      ? ending(last.end_time ? last : member)
      : (stopping || state === "waiting") && capital(message);
    return {
      key: id,
      cells: [
        h("a", { href: jobLink(summary.id, { index }) }, id),
        h("div.badges", statusBadge({ status: state, stopping }), member.ready && badge("Ready", "good")),
        state !== "waiting" && some(last.nodes),
        number(member.attempts),
        state !== "waiting" && last.start_time && [moment(last.start_time), ran(last)],
        [
          waiting ? waitingNote(waiting) : said && h("p.muted.brief", said),
          member.address && h("code", member.address),
        ],
      ],
    };
  }

  const title = isService ? "Replicas" : "Jobs of the array";
  const columns = ["Job", "Status", "Nodes", "Attempts", "Started", "Details"];
  return [
    endpoints.length > 0 &&
      h(
        "section.card.padded.stack",
        { "aria-label": "Endpoints" },
        h("h2", "Endpoints"),
        h(
          "div.badges.job-endpoints",
          endpoints.map(({ job_id, address }) => h("code.chip", { title: job_id }, address)),
        ),
      ),
    titled(
      title,
      tabs(title, links, titles[chosen]),
      members.length ? table(title, columns, members.map(row)) : emptyState("None", "No job of it is in this state."),
      pager({ section: `jobs/${encodeURIComponent(summary.id)}`, query: route.query }, next),
    ),
  ];
}
