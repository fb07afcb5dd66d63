"""Fine-tune a small language model on a text file. Kill it at any time, and start it again.

python examples/finetune.py book.txt run/
torchrun --nproc-per-node 2 examples/finetune.py book.txt run/
"""

import argparse
import os
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import tensorlift

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path)
parser.add_argument("folder", help="of the checkpoints; it may be an s3:// URL")
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--steps", type=int, default=40)
parser.add_argument("--every", type=int, default=10, help="steps between checkpoints")
parser.add_argument("--init-method", default="env://")
arguments = parser.parse_args()

rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
device = "cuda" if torch.cuda.is_available() else "cpu"
if device == "cuda":
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
torch.manual_seed(rank)

model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)
model.train()
group = None
if size > 1:
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group(None, arguments.init_method, rank=rank, world_size=size)
    group = torch.distributed.group.WORLD
    fully_shard(model)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)
tokenizer = AutoTokenizer.from_pretrained(arguments.model)
tokens = torch.tensor(tokenizer(arguments.text.read_text(), verbose=False).input_ids)
windows = tokens.unfold(0, min(len(tokens), 64), 1)

checkpoints = tensorlift.Checkpoints(arguments.folder, keep=2, group=group)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
state["rng"] = tensorlift.RNGState()
done = checkpoints.restore(state) or 0

for step in range(done + 1, arguments.steps + 1):
    batch = windows[torch.randint(len(windows), [2])].to(device)
    loss = model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()
    if step % arguments.every == 0 or step == arguments.steps:
        checkpoints.save(step, state)
    if rank == 0:
        print(f"step {step}: loss {loss.item():.6f}", flush=True)

checkpoints.wait()
if group:
    torch.distributed.destroy_process_group()
