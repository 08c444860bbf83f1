// Creating, editing, suspending and removing a tenant.

import { act, read, sentence } from "../api.js";
import { h } from "../dom.js";
import { count, gpus } from "../format.js";
import { field, tick, wrongField } from "../parts/fields.js";
import { GUARANTEE_TERMS, QUOTA_TERMS, TENANT_TERMS, USER_TERMS } from "../parts/tenant_terms.js";
import { describeChange, patchOf, termField } from "../parts/terms.js";
import { linkTo } from "../route.js";
import { ask, edit } from "./dialog.js";

const readTenant = (name, query) => read("tenant", { name, ...query });
const fieldsOf = (terms, resource) =>
  h(
    "div.pair",
    terms.map((term) => termField(term, resource)),
  );
const warningsOf = ({ warnings = [] }) => ({
  key: warnings,
  view: warnings.length > 0 && warnings.map((each) => h("p", sentence(each))),
});

function apply(seen, given, resets) {
  const { name } = seen;
  const request = { tenants: [{ name, ...given }], resets: resets.map((path) => ({ name, path })) };
  return act("apply-tenants", { ...request, as_read: [seen.as_read] });
}

/** The tenant before and after, as the server tells it. One that was not set before is as the page showed it. */
const sidesOf = ({ differences: [change] = [] }, { tenant }) => [change?.before ?? tenant, change?.after ?? tenant];

export function createTenant() {
  const terms = QUOTA_TERMS.slice(0, 2);

  async function create(values, validate_only) {
    const { given } = await patchOf(terms, values, new Set(Object.keys(values)));
    return act("create-tenant", { tenants: [{ name: values.name, ...given }], validate_only });
  }

  ask({
    title: "Add a tenant",
    about: "Once any tenant is set, a name that is not set is refused, but for default.",
    fields: [field("Name", { name: "name", required: true }), fieldsOf(terms)],
    verb: "Add",
    affects: async (values) => warningsOf(values.name ? await create(values, true) : {}),
    submit: (values) => create(values, false),
    done: (_, { differences: [{ after }] }) => `Tenant ${after.name} is added.`,
  });
}

function editTerms(shown, title, about, terms) {
  async function submit(values, changed, seen) {
    const { given, resets } = await patchOf(terms, values, changed, seen.tenant);
    return apply(seen, given, resets);
  }

  edit({
    title: `${title} of ${shown.name}`,
    about,
    seen: shown,
    reread: () => readTenant(shown.name),
    fields: ({ tenant }) => fieldsOf(terms, tenant),
    submit,
    done: (_, answer) => describeChange(shown.name, terms, ...sidesOf(answer, shown)),
  });
}

export const editQuotas = (shown) =>
  editTerms(
    shown,
    "Quotas",
    "A quota below what is in use ends no job, and refuses new ones. 0 allows nothing.",
    QUOTA_TERMS,
  );
export const editTenantTerms = (shown) => editTerms(shown, "Terms", "", TENANT_TERMS);

/** Without a `pool`, the form asks for one. */
export function editGuarantee(shown, pool) {
  const guaranteeIn = (tenant, name) => tenant.guarantees?.find((each) => each.name === name) ?? {};

  async function submit(values, changed, seen) {
    const name = pool ?? values.pool;
    if (!pool && guaranteeIn(seen.tenant, name).name)
      throw wrongField("pool", `is ${name}, where it has a guarantee: edit that one`);
    if (GUARANTEE_TERMS.every(({ path }) => !values[path])) {
      if (!pool) throw wrongField("gpu_milli", "is empty");
      return apply(seen, {}, [["guarantees", name]]);
    }
    const { given, resets } = await patchOf(GUARANTEE_TERMS, values, changed, guaranteeIn(seen.tenant, name));
    return apply(
      seen,
      { guarantees: [{ name, ...given }] },
      resets.map((path) => ["guarantees", name, ...path]),
    );
  }

  function done(values, answer) {
    const name = pool ?? values.pool;
    const sides = sidesOf(answer, shown).map((tenant) => guaranteeIn(tenant, name));
    return describeChange(`the guarantee of ${shown.name} in ${name}`, GUARANTEE_TERMS, ...sides);
  }

  edit({
    title: `Guarantee of ${shown.name}${pool ? ` in ${pool}` : ""}`,
    about: `It can always get these back from borrowers, and only its preemptible jobs may hold more.${pool ? " Empty both to remove it." : ""}`,
    seen: shown,
    reread: () => readTenant(shown.name),
    fields: ({ tenant }) => [
      !pool && field("Pool", { name: "pool", value: "default", required: true }),
      fieldsOf(GUARANTEE_TERMS, guaranteeIn(tenant, pool)),
    ],
    submit,
    done,
  });
}

/** Without a `row`, the form asks for the user's name. */
export function editUser({ name: tenant, user_quota: forEach }, row) {
  const unset = (name) => ({ user: { name }, as_read: { name } });
  const readUser = async (user) => (await readTenant(tenant, { user })).users[0] ?? unset(user);
  let before;

  async function submit(values, changed, shown) {
    const seen = row ? shown : await readUser(values.name);
    const { name } = (before = seen.user);
    const { given, resets } = await patchOf(USER_TERMS, values, changed);
    // A user's own quota replaces the one for each user, so one that only lost its GPUs would have no limit on them.
    const emptied = resets.find(([first]) => first === "quota");
    if (emptied && Object.keys(before.quota ?? {}).length < 2) emptied.pop();
    else if (emptied && forEach?.gpu_milli !== undefined) given.quota = { gpu_milli: forEach.gpu_milli };
    const request = { tenant, user: { name, ...given }, resets: resets.map((path) => ({ name, path })) };
    return act("set-user", { ...request, as_read: seen.as_read });
  }

  const afterIn = ({ users = [] }) => users.find((each) => each.name === before.name) ?? {};
  edit({
    title: row ? `Limits of ${row.name}` : "Limits of a user",
    seen: row ?? unset(""),
    reread: () => (row ? readUser(row.name) : unset("")),
    fields: ({ user }) => [!row && field("User", { name: "name", required: true }), fieldsOf(USER_TERMS, user)],
    submit,
    done: (_, answer) =>
      describeChange(before.name, USER_TERMS, { weight: 1, ...before }, { weight: 1, ...afterIn(answer.tenant) }),
  });
}

export function suspendTenant(shown) {
  async function affects() {
    const { jobs = 0, queued_jobs: waiting = 0, gpu_milli } = (await readTenant(shown.name)).use;
    const text = `${count(jobs, "running job")} will go on, on ${gpus(gpu_milli)} GPUs, and ${count(waiting, "queued job")} will wait.`;
    return { view: h("p", text) };
  }

  ask({
    title: `Suspend ${shown.name}`,
    about: "It is granted nothing new until it is resumed.",
    fields: field("Reason", { name: "suspension_reason" }, "Its users are told."),
    verb: "Suspend",
    tone: "danger",
    affects,
    submit: (values) => apply(shown, { suspended: true, ...values }, []),
    done: (_, { differences }) => `${shown.name} ${differences ? "is" : "was already"} suspended.`,
  });
}

export function resumeTenant(shown) {
  ask({
    title: `Resume ${shown.name}`,
    about: "Its queued jobs can start again.",
    verb: "Resume",
    submit: () => apply(shown, {}, [["suspended"], ["suspension_reason"]]),
    done: (_, { differences }) => `${shown.name} ${differences ? "is" : "was already"} resumed.`,
  });
}

export function removeTenant({ name }) {
  const remove = (request) => act("apply-tenants", { removed_names: [name], ...request });

  async function affects() {
    const found = warningsOf(await remove({ force: true, validate_only: true }));
    return { ...found, view: found.view || h("p", "It has no tokens, jobs or reservations.") };
  }

  async function submit(_values, _element, { key: holdings }) {
    const { differences } = await remove({ force: holdings.length > 0 });
    location.hash = linkTo("tenants");
    return { differences };
  }

  ask({
    title: `Remove ${name}`,
    about: "Its name is refused until it is added again. Its metered use is kept.",
    fields: tick(`Remove ${name} and what it holds`, { name: "sure", required: true }),
    verb: "Remove",
    tone: "danger",
    affects,
    submit,
    done: (_, { differences }) =>
      differences ? `Tenant ${name} is removed.` : `${name} is not set, so nothing was removed.`,
  });
}
