"""formats.py MODEL OUT: write a model as a peer that has a format of its own needs it."""

import os
import sys

import torch
from safetensors.torch import load_file
from tensorizer import TensorSerializer


def main() -> None:
    model, out = sys.argv[1:]
    tensors, unfinished = load_file(model, backend="pread"), f"{out}.unfinished"
    if out.endswith(".pt"):
        torch.save(tensors, unfinished)
    else:
        with open(unfinished, "wb+") as file:
            serializer = TensorSerializer(file)
            serializer.write_state_dict(tensors)
            serializer.close()
    os.rename(unfinished, out)


if __name__ == "__main__":
    main()
