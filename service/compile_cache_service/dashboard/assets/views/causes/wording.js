// What a cause means, and what to do about it when the job sent no remedy of its own.

const BY_CAUSE = {
  first_seen: {
    headline: "Compiled for the first time",
    advice: "There is nothing to fix, and later runs will hit. To spare the first run too, warm the cache from CI.",
  },
  changed: {
    advice:
      "If the change was intended, later runs will hit. If not, make it the same in every run and on every rank.",
  },
  no_variant: {
    advice:
      "The key was stored, but for other shapes, values or code. If that was intended, later runs will hit.",
  },
  purged: { advice: "An admin purged the entry. The next compile stores it again." },
  evicted: { advice: "Raise the server's --max-size or --ttl, or pin the entries that must stay." },
  quarantined: {
    advice: "The key is neither served nor stored until an admin purges it. Find out why first.",
  },
  unknown: { advice: "Run the job again with the same change to see what differs." },
};

const SHAPES =
  "If this size varies, pad it to a few fixed ones, or mark it with torch._dynamo.mark_dynamic so that one graph serves them all.";
const UNREACHED = "Run cachectl doctor on the job's machine, and see the service's health on the overview.";
const BY_OUTCOME = {
  error: UNREACHED,
  timeout: UNREACHED,
  store_failure: "The compile was not stored, so the next run will miss too. Check the token's right to write, and the store's free space.",
  mismatch: "A hit differed from a fresh compile. Purge the entry, and report what its key left out.",
};

export const headline = ({ cause, reasons }) => BY_CAUSE[cause]?.headline ?? reasons[0] ?? cause;

const withoutSizes = (text) => text?.replace(/\[[\d, ]*\]/g, "[]");
const isOfShape = ({ subject, now, before }) =>
  subject.startsWith("the shape of") ||
  (subject.startsWith("the argument") && withoutSizes(now) === withoutSizes(before));

export function advice({ cause, outcome, remedy, differences }) {
  if (remedy) return remedy;
  if (differences.some(isOfShape)) return SHAPES;
  return BY_CAUSE[cause]?.advice ?? BY_OUTCOME[outcome];
}
