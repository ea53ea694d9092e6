"""Says what to do about a cause, where the job sent no remedy of its own."""

import re

from compile_cache.protocol.admin import Difference, Explanation

_BY_CAUSE = {
    "first_seen": "There is nothing to fix, and later runs will hit. To spare the first run too, "
    "warm the cache from CI.",
    "changed": "If the change was intended, later runs will hit. If not, make it the same in "
    "every run and on every rank.",
    "no_variant": "The key was stored, but for other shapes, values, code or settings. If that was "
    "intended, later runs will hit. If not, make it the same in every run and on every rank. Where "
    "the model reads a number that must differ, such as a time, pass it as a tensor.",
    "purged": "An admin purged the entry. The next compile stores it again.",
    "evicted": "Raise --max-size or --ttl, or pin the entries that must stay.",
    "quarantined": "The key is neither served nor stored until an admin purges it. Find out why "
    "first.",
    "unknown": "Run the job again with the same change to see what differs.",
}
_SHAPES = (
    "If this size varies, pad it to a few fixed ones, or mark it with torch._dynamo.mark_dynamic "
    "so that one graph serves them all."
)
_THREADS = (
    "CPU code is generated for one number of threads, which by default follows the machine's "
    "cores. To share it, set OMP_NUM_THREADS or call torch.set_num_threads alike in every run."
)
_BY_OUTCOME = {
    "store_failure": "The compile was not stored, so the next run will miss too. Check the job's "
    "right to write, and the store's free space.",
    "mismatch": "A hit differed from a fresh compile. Purge the entry, and report what its key "
    "left out.",
}
_UNREACHED = "Run cachectl doctor on the job's machine, and see the service's health."


def advice_for(why: Explanation) -> str:
    if why.remedy:
        return ""
    if any(map(_is_of_a_shape, why.differences)):
        return _SHAPES
    if any(reason.startswith("the number of CPU threads ") for reason in why.reasons):
        return _THREADS
    return _BY_CAUSE.get(why.cause) or _BY_OUTCOME.get(why.outcome, _UNREACHED)


def _is_of_a_shape(difference: Difference) -> bool:
    now, before = (
        re.sub(r"\[[\d, ]*\]", "", it or "") for it in (difference.now, difference.before)
    )
    is_argument = difference.subject.startswith("the argument")
    return difference.subject.startswith("the shape of") or (is_argument and now == before)
