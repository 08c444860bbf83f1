// Every job, whether it runs, waits or has ended. The search, the filters and the order are kept in the address.

import { askWhetherItFits } from "../dialogs/job_fit.js";
import { submitJob } from "../dialogs/job_submit.js";
import { h } from "../dom.js";
import { count, moment, number, watts, words } from "../format.js";
import { badge, emptyState, heading, simulatedBadge, table } from "../parts/blocks.js";
import { button, choice, field, filterForm } from "../parts/fields.js";
import * as text from "../parts/job_text.js";
import { pager } from "../parts/pager.js";
import { linkTo } from "../route.js";
import { may, seesFleet, session } from "../session.js";

const TABS = {
  running: "Running",
  waiting: "Waiting",
  succeeded: "Succeeded",
  failed: "Failed",
  cancelled: "Cancelled",
  released: "Released",
};
const TIMES = {
  "": "Any time",
  "1h": "The last hour",
  "24h": "The last day",
  "7d": "The last week",
  "30d": "The last 30 days",
};
const FILTERS = ["q", "tenant", "user", "pool", "node", "since", "before"];

export const jobs = {
  title: () => "Jobs",
  source: "jobs",
  render: ({ route, data, instead }) => [
    heading(
      { title: "Jobs", about: !seesFleet() && `Those of tenant ${session.user.tenant}.` },
      may("Explain") && button("Would this fit?", askWhetherItFits),
      may("Submit") && button("Submit a job", () => submitJob(), { tone: "primary" }),
    ),
    filters(route.query),
    statusTabs(route.query, data?.totals),
    instead ?? list(route, data),
  ],
};

const changed = (query, changes) => linkTo("jobs", { ...query, page: "", ...changes });
const mayHaveEnded = ({ state }) => !["running", "waiting"].includes(state);
const isFiltered = (query) => FILTERS.some((name) => query[name]);

function filters(query) {
  const typed = (label, name, placeholder = "All") => field(label, { name, value: query[name] ?? "", placeholder });
  const { since = "", state, sort } = query;
  const times = { ...TIMES, [since]: TIMES[since] ?? `The last ${since}` };
  return h(
    "div.toolbar.job-filters",
    filterForm(
      (values) => changed(query, values),
      typed("Search", "q", "Name, id or user"),
      seesFleet() && typed("Tenant", "tenant"),
      typed("User", "user"),
      typed("Pool", "pool"),
      typed("Now on node", "node"),
      // The key makes it anew, since a list that was once used no longer follows its attributes.
      choice("Active in", { name: "since", key: since, value: since, onchange: submitItsForm }, times),
      h(
        "div.actions",
        h("button", "Filter"),
        isFiltered(query) && h("a.button", { href: linkTo("jobs", { state, sort }) }, "Clear"),
      ),
    ),
  );
}

const submitItsForm = ({ target }) => target.form.requestSubmit();

function statusTabs(query, totals) {
  // The queue's order lists only what waits, so it does not follow to another tab.
  const sort = query.sort?.endsWith("queue") ? "" : query.sort;
  const tab = (state, title, total) =>
    h(
      "a",
      { href: changed(query, { state, sort }), "aria-current": state === (query.state ?? "") && "page" },
      title,
      totals && [" ", h("span.total", number(total))],
    );
  const all = Object.values(totals ?? {}).reduce((sum, each) => sum + each, 0);
  const tabs = Object.entries(TABS).map(([state, title]) => tab(state, title, totals?.[state]));
  return h("nav.tabs", { "aria-label": "Status" }, tab("", "All", all), tabs);
}

function list(route, { jobs: rows, next, sort, horizon_time: horizon }) {
  const { query } = route;
  const older = h("a", { href: changed(query, { before: horizon + 1 }) }, "Search the older ones");
  return [
    query.before && h("p.note", `These were submitted before ${moment(Number(query.before))}.`),
    rows.length
      ? h(
          "div.job-list",
          table(
            "Jobs",
            columns(query, sort),
            rows.map((each) => row(each, query)),
          ),
        )
      : nothing(query),
    query.state === "waiting" &&
      rows.some((each) => each.status === "running") &&
      h(
        "p.muted",
        "An array or a service that runs is listed here while it has a job in the queue. It is counted under Running.",
      ),
    pager(route, next),
    horizon && h("p.muted", `Ended jobs that were submitted before ${moment(horizon)} are left out. `, older),
  ];
}

function nothing(query) {
  if (query.page) return emptyState("No more jobs", "Those of this page have since started or ended.");
  if (isFiltered(query)) return emptyState("No job matches", "Try fewer words, another status, or clear the filters.");
  if (query.state === "waiting")
    return emptyState("Nothing is waiting", "A job waits here until there is room for it.");
  if (query.state) return emptyState(query.state === "running" ? "Nothing is running" : `No ${query.state} jobs`, "");
  return emptyState("No jobs yet", "Submit one here, with the rackwise command, or through an SDK.");
}

function columns(query, current) {
  function sorts(title, first, more = {}) {
    const name = first.replace("-", "");
    const sorted = { [name]: "ascending", [`-${name}`]: "descending" }[current];
    const sort = { ascending: `-${name}`, descending: name }[sorted] ?? first;
    return { title, sorted, href: changed(query, { sort, ...more }) };
  }

  const mayWait = [undefined, "waiting"].includes(query.state);
  return [
    sorts("Job", "name"),
    "Status",
    sorts("Owner", "owner"),
    sorts("GPUs", "-gpus"),
    mayWait ? sorts("Queue and progress", "queue", { state: "waiting" }) : "Details",
    sorts("Submitted", "-submitted"),
    ...(mayHaveEnded(query) ? [sorts("Ended", "-ended")] : []),
  ];
}

function row(summary, query) {
  const { id, job, kind, device, alerts, program } = summary;
  const about = [text.isMany(summary) && words(kind), program?.split("/").at(-1)].filter(Boolean).join(" · ");
  const has = device && !job.requests && `${number(job.gpus * (job.nodes ?? 1))} × ${text.granted(device)}`;
  return {
    key: id,
    cells: [
      [h("a", { href: text.jobLink(id) }, job.id), h("p.muted", about || "Allocation")],
      h(
        "div.badges",
        text.statusBadge(summary),
        alerts && badge(count(alerts, "alert"), "bad"),
        summary.simulated && simulatedBadge(),
      ),
      [h("p", job.tenant), h("p.muted", job.user, job.pool !== "default" && ` · pool ${job.pool}`)],
      [
        h("p", has || text.asked(job), text.isMany(summary) && " each"),
        summary.power_watts && h("p.muted", watts(summary.power_watts)),
      ],
      details(summary),
      moment(summary.submit_time),
      ...(mayHaveEnded(query) ? [summary.end_time && moment(summary.end_time)] : []),
    ],
  };
}

function details(summary) {
  const { job, nodes, waiting, status, stopping, end_time } = summary;
  const others = (job.nodes ?? 1) - nodes?.length;
  const said = (end_time || stopping || status === "waiting") && text.ending(summary);
  return [
    text.isMany(summary) && text.progress(summary),
    nodes && !end_time && h("p", "On ", text.nodeLinks(nodes), others > 0 && ` and ${count(others, "other")}`),
    waiting && text.waitingNote(status === "waiting" ? waiting : { position: waiting.position }),
    said && h("p.muted.brief", { title: said }, said),
  ];
}
