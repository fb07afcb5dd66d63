"""dcp_ranks.py FOLDER: save one state in each form of a distributed checkpoint, under torchrun."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

import tensorlift

FOLDER, RANK, SIZE = Path(sys.argv[1]), int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
dist.init_process_group("gloo", f"file://{FOLDER}/meeting", rank=RANK, world_size=SIZE)
mesh = init_device_mesh("cpu", (2, 2) if SIZE == 4 else (SIZE, 1))
torch.manual_seed(0)
layouts = {
    "rows": (torch.randn(1301, 1003), Shard(0), Shard(0)),
    "columns": (torch.randn(1301, 1003).bfloat16(), Shard(1), Replicate()),
    "both": (torch.randn(7, 500, 301), Shard(2), Shard(1)),
    "few rows": (torch.arange(5)[None], Shard(0), Shard(0)),
}
whole = {name: tensor for name, (tensor, *_) in layouts.items()}
whole |= {"scalar": torch.tensor(2.5), "empty": torch.ones(0, 3), "t": torch.randn(9, 4).t()}
model = whole | {name: distribute_tensor(x, mesh, places) for name, (x, *places) in layouts.items()}
others = {"optimizer": {"state": [model["rows"]], "lr": 0.5}, "epoch": 3, "pair": (whole["t"], 1)}

dcp.save({"model": model, **others}, checkpoint_id=FOLDER / "plain")
writer = dcp.HuggingFaceStorageWriter(str(FOLDER / "safetensors"), save_distributed=True)
dcp.save({"model": model}, storage_writer=writer)
writer = dcp.FileSystemWriter(
    FOLDER / "mixed", serialization_format=SerializationFormat.SAFETENSORS
)
dcp.save({"model": model, "epoch": 3}, storage_writer=writer)
if RANK == 0:
    torch.save(whole, FOLDER / "whole.pt")
dist.barrier()
for source, key in (FOLDER / "plain", "model"), (FOLDER / "whole.pt", None):
    found = tensorlift.load(source, key=key, group=dist.group.WORLD)
    assert all(torch.equal(found[name], tensor) for name, tensor in whole.items())
dist.barrier()
os._exit(0)
