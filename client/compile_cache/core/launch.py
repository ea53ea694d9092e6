"""Tells which launch a process belongs to, so that the service can group ranks into runs."""

import hashlib
import multiprocessing
import os
import socket
from collections.abc import Mapping
from pathlib import PurePath

# Ranks of one launch share these. Between launches that share them too, the ranks tell them apart.
_SHARED = (
    *("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"),
    # Kubernetes's operators set the address to a service that is named after the job.
    *("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "PMIX_NAMESPACE"),
)


def identity(environment: Mapping[str, str]) -> str:
    facts = [environment.get(name, "") for name in _SHARED]
    has_rank = any(name in environment for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    is_on_one_host = environment.get("LOCAL_WORLD_SIZE") == environment.get("WORLD_SIZE")
    if (errors := environment.get("TORCHELASTIC_ERROR_FILE")) and is_on_one_host:
        # Torchrun makes a folder for each attempt, and in it one for each rank.
        facts += [socket.gethostname(), str(PurePath(errors).parent.parent)]
    elif not (has_rank or environment.get("MASTER_ADDR")):
        parent = multiprocessing.parent_process()
        facts += [socket.gethostname(), str(parent.pid if parent else os.getpid())]
    return hashlib.sha256(os.fsencode("\0".join(facts))).hexdigest()[:24]
