// Which view an address shows. A view has a `title`, a `source` on the server, and
// `render({route, data, instead})`, where `instead` stands in while there is no data.
// It may also name the section that it is `under`, and say that it `isSlow`, so that it is seldom asked for again.

import { emptyState } from "../parts/blocks.js";
import { domain } from "./domain.js";
import { floor } from "./floor.js";
import { idle } from "./idle.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { pools } from "./pools.js";
import { power } from "./power.js";
import { prices } from "./prices.js";
import { reservations } from "./reservations.js";
import { tenant } from "./tenant.js";
import { tenants } from "./tenants.js";
import { tokens } from "./tokens.js";
import { usage } from "./usage.js";

const LISTS = new Map(
  Object.entries({ floor, power, nodes, jobs, pools, tenants, usage, prices, idle, reservations, tokens }),
);
const ITEMS = new Map(Object.entries({ power: domain, nodes: node, jobs: job, tenants: tenant }));
const nowhere = { title: () => "Not found", render: () => emptyState("Not found", "The console has no such page.") };

export const viewFor = ({ section, name }) => (name ? ITEMS : LISTS).get(section) ?? nowhere;
