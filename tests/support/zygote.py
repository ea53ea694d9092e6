"""Imports PyTorch once, then forks a process for each job, which spares each several seconds.

Reads one JSON request a line, and answers with the job's exit status.
"""

import atexit
import json
import os
import runpy
import signal
import sys
import traceback

import torch
import torch._inductor.compile_fx
from torch._inductor.codecache import torch_key

JOB_SECONDS = 600


def run(request):
    signal.alarm(JOB_SECONDS)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, path in ((1, request["stdout"]), (2, request["stderr"])):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    os.environ.clear()
    os.environ.update(request["environment"])
    os.chdir(request["folder"])
    torch.compiler.config.cache_key_tag = os.environ.get("TORCH_COMPILE_CACHE_KEY_TAG", "")
    sys.argv = request["argv"]
    sys.path[0] = os.path.dirname(sys.argv[0])  # noqa: PTH120
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        atexit._run_exitfuncs()
        sys.stdout.flush()
    return 0


def warm_up():
    """Does what a process's first compile would, which takes most of a small job's time."""
    import torch.utils.cpp_extension
    from torch._inductor.fx_passes import joint_graph, post_grad

    joint_graph.lazy_init(torch.device("cpu"))
    post_grad.lazy_init()
    # Or decompositions that a job registers would be left out.
    torch._inductor.decomposition.fast_random_decomps.cache_clear()


if __name__ == "__main__":
    torch.manual_seed(0)  # PyTorch seeds itself at random, and no test may pass by luck
    torch_key()
    if "--warm" in sys.argv:
        warm_up()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            os._exit(run(json.loads(line)))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
