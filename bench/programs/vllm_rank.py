"""vllm_rank.py FOLDER ARGUMENTS PREPARE...: time vLLM's loader on one rank, under torchrun.

ARGUMENTS are those of `vllm serve`, as JSON. The model is built, and its memory touched, before the
PREPARE command runs and the clock starts. Rank 0 prints the time until all ranks have loaded.
"""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from fixtures import vllm_on_cpu


def main() -> None:
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # vLLM logs there.
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader

    folder, words, *prepare = sys.argv[1:]
    config = vllm_on_cpu.configure([*json.loads(words), "--skip-tokenizer-init"])
    with set_current_vllm_config(config):
        loader = get_model_loader(config.load_config)
        model = vllm_on_cpu.create_model(config, loader, Path(folder))
        torch.set_num_threads(max(len(os.sched_getaffinity(0)) // dist.get_world_size(), 1))
        dist.barrier()
        if dist.get_rank() == 0:
            subprocess.run(prepare, check=True)
        dist.barrier()
        start = time.perf_counter()
        loader.load_weights(model, config.model_config)
        dist.barrier()
        seconds = time.perf_counter() - start
    if dist.get_rank() == 0:
        digest = hashlib.sha256()
        for parameter in model.parameters():
            digest.update(parameter.data.view(torch.uint8).numpy())
        print(
            json.dumps({"seconds": seconds, "sha256": digest.hexdigest()}), file=report, flush=True
        )
    os._exit(0)


if __name__ == "__main__":
    main()
