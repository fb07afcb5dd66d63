"""torchrun --nproc-per-node 2 examples/many_ranks.py llama/ copy/

Loads a transformers model into FSDP2 shards, and saves it in the background. No rank holds it all.
"""

import argparse
import os
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed.fsdp import fully_shard

import tensorlift

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("model")
parser.add_argument("out")
parser.add_argument("--init-method", default="env://")
arguments = parser.parse_args()

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
device = "cuda" if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]) else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
backend = "nccl" if device == "cuda" else "gloo"
dist.init_process_group(backend, arguments.init_method, rank=rank, world_size=size)

with torch.device("meta"):
    config = transformers.AutoConfig.from_pretrained(arguments.model)
    module: Any = transformers.AutoModel.from_config(config)
fully_shard(module, mesh=dist.device_mesh.init_device_mesh(device, (size,)))
module.to_empty(device=device)
for child in module.modules():  # No checkpoint has such buffers, as of rotary embeddings.
    if child._non_persistent_buffers_set:
        module._init_weights(child)

missing, _ = tensorlift.load_into(module, arguments.model, strict=False, group=dist.group.WORLD)
if missing:
    raise SystemExit(f"{arguments.model} lacks {missing}")
future = tensorlift.save_async(module.state_dict(), arguments.out, group=dist.group.WORLD)
output = module.eval()(torch.arange(8, device=device)[None]).last_hidden_state  # Meanwhile.
future.result()
if rank == 0:
    print(output[0, -1, :4].tolist())
dist.destroy_process_group()
