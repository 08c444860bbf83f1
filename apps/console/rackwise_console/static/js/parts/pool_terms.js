// The settings of a pool that the console edits.

export const SHARING_TERMS = [
  {
    path: "sharing_ratio",
    label: "Sharing ratio",
    kind: "count",
    empty: "1",
    hint: "Virtual GPUs on each card.",
    zeroIsUnset: true,
  },
  {
    path: "optimization",
    label: "Optimisation",
    prefix: "OPTIMIZATION_",
    options: {
      performance: "Performance: side by side",
      balanced: "Balanced: in turns",
      security: "Security: one at a time",
    },
  },
  {
    path: "time_quantum_ms",
    label: "Quantum",
    kind: "milliseconds",
    empty: "the default",
    hint: "The length of a turn.",
    zeroIsUnset: true,
  },
];

export const POOL_TERMS = [
  ...SHARING_TERMS,
  { path: "default_duration", label: "Default time limit", kind: "duration", empty: "none" },
  { path: "max_duration", label: "Longest time limit", kind: "duration", empty: "none" },
  { path: "idle_after", label: "Idle after", kind: "duration", empty: "never", hint: "A job is then warned." },
  {
    path: "when_idle",
    label: "An idle job is",
    prefix: "IDLE_ACTION_",
    empty: "only warned",
    options: { warn: "Only warned", evict_if_wanted: "Evicted if another waits", evict: "Evicted" },
  },
];
