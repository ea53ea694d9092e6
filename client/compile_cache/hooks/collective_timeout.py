"""Works out how long a rank can wait for another's compile before its peers' collectives fail."""

import math
import sys

from compile_cache.core.leases import LeaseOptions
from compile_cache.log import logger

# The other half is left for compiling after a wait that came to nothing.
_SHARE = 0.5
# This is NCCL's default timeout, which is the shortest of the backends'.
_USUAL_SECONDS = 600.0


def lease_options() -> LeaseOptions:
    return LeaseOptions(max_wait())


def max_wait() -> float:
    c10d = sys.modules.get("torch.distributed.distributed_c10d")
    if c10d is None or not c10d.is_initialized():
        return math.inf
    try:
        backends = [
            group._get_backend(device)
            for group in list(c10d._world.pg_map)
            for device in group._device_types
        ]
        timeouts = [getattr(getattr(it, "options", None), "_timeout", None) for it in backends]
    except Exception as error:
        logger.debug("the collectives' timeout cannot be read", exc_info=error)
        timeouts = []
    seconds: list[float] = [timeout.total_seconds() for timeout in timeouts if timeout]
    return _SHARE * min(seconds, default=_USUAL_SECONDS)
