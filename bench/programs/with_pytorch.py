"""with_pytorch.py JOB INPUT OUTPUT: write PyTorch's files, or convert them with PyTorch."""

import os
import sys

import torch
from safetensors.torch import load_file, save_file


def save_on_ranks(model: str, out: str) -> None:
    """Under torchrun. Each rank saves its rows, as with FSDP."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import DTensor, Shard

    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    meeting = f"file://{os.path.abspath(os.environ['TENSORLIFT_CACHE'])}/dcp"
    torch.distributed.init_process_group("gloo", meeting, rank=rank, world_size=size)
    mesh = init_device_mesh("cpu", (size,))
    state = {
        name: DTensor.from_local(each.chunk(size)[rank].clone(), mesh, [Shard(0)])
        for name, each in load_file(model).items()
    }
    dcp.save(state, checkpoint_id=out)  # type: ignore[attr-defined]
    torch.distributed.destroy_process_group()


def convert(model: str, out: str) -> None:
    save_file(torch.load(model), out)


def export(folder: str, out: str) -> None:
    from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

    dcp_to_torch_save(folder, f"{out}.pt")
    convert(f"{out}.pt", out)
    os.unlink(f"{out}.pt")


if __name__ == "__main__":
    job, *paths = sys.argv[1:]
    {each.__name__: each for each in (save_on_ranks, convert, export)}[job](*paths)
    print("{}" if job in ("convert", "export") else "", end="")
