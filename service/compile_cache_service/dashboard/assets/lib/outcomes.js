// What the service's outcomes and kinds are called on the page.

/** The counters that add up to all lookups. `tone` names a colour in theme.css. */
export const OUTCOMES = [
  { field: "hits", label: "Hits", tone: "hit" },
  { field: "local_hits", label: "Local hits", tone: "local" },
  { field: "misses", label: "Misses", tone: "miss" },
  { field: "bypasses", label: "Bypasses", tone: "bypass" },
  { field: "errors", label: "Errors", tone: "error" },
  { field: "timeouts", label: "Timeouts", tone: "timeout" },
];

export const lookups = (counts) => OUTCOMES.reduce((sum, { field }) => sum + counts[field], 0);

/** The label and tone of a cause, or of a step in a job's timeline. */
export function describeOutcome({ outcome, events, local_hits }) {
  if (outcome === "hit" && local_hits === events) return { label: "local hit", tone: "local" };
  const tone = ["hit", "miss", "bypass", "timeout"].includes(outcome) ? outcome : "error";
  return { label: outcome.replaceAll("_", " "), tone };
}

export const LAYERS = new Map([
  ["frame", "Dynamo frame"],
  ["aot", "AOTAutograd graph"],
  ["fx", "Inductor graph"],
  ["cpp", "C++ kernel"],
  ["triton", "Triton kernel"],
  ["triton_helper", "Triton helper"],
  ["autotune", "Autotuning winner"],
  ["isa", "CPU probe"],
  ["toolchain", "Compiler's description"],
  ["aoti", "AOTInductor object"],
  ["profile", "Shape profile"],
  ["lazy", "Lazy tensor graph"],
  ["model_info", "vLLM model info"],
]);

// A newer client may bring a layer that has no name here.
export const layerName = (kind) => LAYERS.get(kind) ?? kind;
