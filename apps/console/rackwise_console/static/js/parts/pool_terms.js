// The controls for how a pool's cards are shared.

import { amountField, choice } from "./fields.js";

const OPTIMIZATIONS = {
  performance: "Performance: side by side",
  balanced: "Balanced: in turns",
  security: "Security: one at a time",
};

export const termFields = ({ sharing_ratio = 1, optimization = "performance", time_quantum_ms } = {}) => [
  amountField("Sharing ratio", "count", {
    name: "ratio",
    value: sharing_ratio,
    required: true,
    title: "Virtual GPUs on each card",
  }),
  choice("Optimisation", { name: "optimization", value: optimization }, OPTIMIZATIONS),
  amountField("Quantum", "milliseconds", {
    name: "quantum",
    value: time_quantum_ms && `${time_quantum_ms} ms`,
    placeholder: "The default",
    title: "The length of a turn",
  }),
];

export const termsOf = ({ ratio, optimization, quantum }) => ({
  sharing_ratio: ratio.value,
  optimization: `OPTIMIZATION_${optimization.toUpperCase()}`,
  time_quantum_ms: quantum.value ?? 0,
});
