// What a cause is called.

export const headline = ({ cause, reasons }) =>
  cause === "first_seen" ? "Compiled for the first time" : reasons[0] ?? cause;

/** `kept` is set when the range goes further back than causes are kept. */
export const nothingMissed = (kept) =>
  kept ? "No cause is recent enough to be kept" : "Nothing missed in this range";
