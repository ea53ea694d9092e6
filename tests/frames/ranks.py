"""Joins a job's two ranks on gloo, and makes the meshes and groups that states choose from."""

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

dist.init_process_group("gloo")
MESHES = {
    "line": init_device_mesh("cpu", (2,)),
    "reversed": DeviceMesh("cpu", [1, 0]),
    "grid": init_device_mesh("cpu", (2, 1), mesh_dim_names=("rows", "columns")),
}
GROUPS = {"all": dist.new_group([0, 1]), "alone": dist.new_subgroups(1)[0]}
