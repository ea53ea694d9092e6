// Places a timeline's steps. A recompile hours into a run must not squeeze its start out of sight.

// The most that one idle stretch may take, as a share of the busy time.
const IDLE_SHARE = 0.15;

/** `steps` are in order of start. Gives each its `left` and `width`, from 0 to 1. */
export function place(steps) {
  let reached = steps[0]?.start;
  let busy = 0;
  const idles = steps.map(({ start, end }) => {
    const idle = Math.max(0, start - reached);
    busy += Math.max(0, end - Math.max(start, reached));
    reached = Math.max(reached, end);
    return idle;
  });
  let skipped = 0;
  const lefts = steps.map(({ start }, index) => {
    skipped += Math.max(0, idles[index] - busy * IDLE_SHARE);
    return start - steps[0].start - skipped;
  });
  const span = reached - steps[0]?.start - skipped || 1;
  return steps.map((step, index) => (
    { ...step, position: index, left: lefts[index] / span, width: (step.end - step.start) / span }
  ));
}
