"""Defines the limits that both the client and the service enforce."""

MIB = 1 << 20

MAX_BLOB_BYTES = 1024 * MIB
MAX_MESSAGE_BYTES = 16 * MIB
# A server takes larger reports one at a time, and slowly while it has other namespaces to serve.
MAX_USUAL_REPORT_BYTES = 2 * MIB
# Key parts take about 50 kB, and 200 bytes more for each input of a graph.
MAX_MANIFEST_BYTES = 8 * MIB
# This bounds `details` and `dependencies`, which the index holds and every lookup sends.
MAX_DETAILS_BYTES = 1 * MIB
MAX_BATCH = 1000  # keys in a lookup, manifests in a publish, events in a report
MAX_NEEDS = 20_000  # entries that one manifest needs; a large graph has thousands of kernels
# Publishing one more variant of a key drops its oldest.
MAX_VARIANTS = 32
MAX_LABEL_LENGTH = 256
MAX_TEXT_LENGTH = 2000
MAX_READ_THROUGH_DEPTH = 4
# This limit applies to each token, in each server process.
DEFAULT_REQUESTS_PER_SECOND = 10_000
