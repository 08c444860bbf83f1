// The settings of a tenant, of its guarantees and of its users that the console edits.

const NO_LIMIT = "no limit";
const WEIGHT = {
  path: "weight",
  label: "Weight",
  isPositive: true,
  kind: "count",
  empty: "1",
  hint: "Its share when jobs wait.",
};

export const QUOTA_TERMS = [
  { path: "quota.gpu_milli", label: "GPUs", kind: "gpus", empty: NO_LIMIT },
  { path: "user_quota.gpu_milli", label: "GPUs for each user", kind: "gpus", empty: NO_LIMIT },
  { path: "quota.memory_mib", label: "GPU memory", kind: "size", empty: NO_LIMIT },
  { path: "quota.watts", label: "Power", kind: "power", empty: NO_LIMIT },
  {
    path: "quota.gpu_milli_by_model",
    label: "GPUs by model",
    kind: "by_model",
    empty: NO_LIMIT,
    hint: "One model on each line.",
  },
  {
    path: "monthly_spending_limit",
    label: "Monthly spending",
    kind: "money",
    empty: NO_LIMIT,
    hint: "In the prices' currency.",
  },
];

export const TENANT_TERMS = [
  WEIGHT,
  { path: "max_priority", label: "Highest priority", kind: "count", empty: "0", zeroIsUnset: true },
  { path: "default_duration", label: "Default time limit", kind: "duration", empty: "the pool's" },
  { path: "max_duration", label: "Longest time limit", kind: "duration", empty: "the pool's" },
  { path: "pools", label: "Only these pools", kind: "names", empty: "any" },
  { path: "sites", label: "Only these sites", kind: "names", empty: "any" },
];

export const GUARANTEE_TERMS = [
  { path: "gpu_milli", label: "GPUs of any model", kind: "gpus", empty: "none" },
  {
    path: "gpu_milli_by_model",
    label: "Or by model",
    kind: "by_model",
    empty: "none",
    hint: "One model on each line.",
  },
];

export const USER_TERMS = [{ path: "quota.gpu_milli", label: "GPUs", kind: "gpus", empty: "as for each user" }, WEIGHT];
