import pytest

from compile_cache.core.launch import identity


def torchrun(rank, folder="torchelastic_a", attempt=0):
    errors = f"/tmp/{folder}/none_x/attempt_{attempt}/{rank}/error.json"
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "29500"}
    return {"RANK": str(rank), "TORCHELASTIC_ERROR_FILE": errors, **sizes}


def on_two_hosts(rank, port="29500"):
    return torchrun(rank, f"on_host_{rank}") | {"LOCAL_WORLD_SIZE": "1", "MASTER_PORT": port}


def slurm(rank, job="71", step="0"):
    return {"SLURM_PROCID": str(rank), "SLURM_JOB_ID": job, "SLURM_STEP_ID": step}


def kubernetes(rank, job="llama"):
    return {"RANK": str(rank), "MASTER_ADDR": f"{job}-master-0", "HOSTNAME": f"{job}-{rank}"}


@pytest.mark.parametrize(
    ("launcher", "another"),
    [
        (torchrun, {"folder": "torchelastic_b"}),
        (torchrun, {"attempt": 1}),
        (on_two_hosts, {"port": "29501"}),
        (slurm, {"job": "72"}),
        (slurm, {"step": "1"}),
        (kubernetes, {"job": "bert"}),
    ],
)
def test_ranks_share_an_identity_that_no_other_launch_has(launcher, another):
    assert identity(launcher(0)) == identity(launcher(1))
    assert len({identity(launcher(0)), identity(launcher(0, **another)), identity({})}) == 3
