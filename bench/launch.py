"""Starting ranks under torchrun, with nothing that listens beyond loopback."""

import sys
from pathlib import Path


def torchrun(size: int, folder: Path, *script: object) -> list[str]:
    """Its usual store would listen on every address. The script must bring a file store too."""
    settings = ["GLOO_SOCKET_IFNAME=lo", "NCCL_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"]
    command = ["env", *settings, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", sys.executable]
    command += ["-m", "torch.distributed.run", f"--nproc-per-node={size}", "--local-addr=127.0.0.1"]
    command += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file"]
    return [*command, f"--rdzv-endpoint={folder}/rendezvous", *map(str, script)]
