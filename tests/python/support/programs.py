"""Seeded programs of views, copies and other operations, which consume (name, tensor) pairs."""

import math
import random

import torch

DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.uint8, torch.float64
SHAPES = (), (1,), (0, 4), (96,), (24, 40), (16, 1, 12), (4, 6, 8), (2, 3, 4, 10)


def make_state():
    generator = torch.Generator().manual_seed(0)
    return {
        f"{number}.{str(dtype)[6:]}": (torch.rand(shape, generator=generator) * 100).to(dtype)
        for number, shape in enumerate(SHAPES)
        for dtype in DTYPES[number % 2 :: 2]
    }


def bits(value):
    if isinstance(value, list):
        return list(map(bits, value))
    if not torch.is_tensor(value):
        return repr(value)
    flat = torch.empty(value.shape, dtype=value.dtype).copy_(value).view(-1)
    return value.dtype, value.shape, bytes(flat.view(torch.uint8).numpy()) if len(flat) else b""


def random_view(chooser, tensor):
    if not (tensor.dim() and tensor.numel()):
        return tensor.unsqueeze(0)
    side, other = chooser.randrange(tensor.dim()), chooser.randrange(tensor.dim())
    size = tensor.shape[side]
    start = chooser.randrange(size)
    factor = chooser.choice([each for each in range(1, size + 1) if size % each == 0])
    return chooser.choice(
        [
            lambda: tensor.narrow(side, start, chooser.randint(1, size - start)),
            lambda: tensor[(slice(None),) * side + (slice(start // 2, None, other + 1),)],
            lambda: tensor.select(side, start),
            lambda: tensor.transpose(side, other),
            lambda: tensor.unflatten(side, (factor, -1)),
            lambda: tensor.view(-1) if tensor.is_contiguous() else tensor.movedim(side, 0),
            lambda: chooser.choice(tensor.chunk(3, side)),
            lambda: tensor.unsqueeze(side).data,
            lambda: tensor.diagonal(0, side, other) if side != other else tensor.squeeze(),
        ]
    )()


class Program:
    """It returns its destinations, the values that it saw, and the tensors that it kept."""

    def __init__(self, seed):
        self.chooser = random.Random(seed)
        self.memory = [torch.zeros(3000, dtype=dtype) for dtype in DTYPES]
        self.seen, self.kept = [], []

    def view(self, tensor):
        for _ in range(self.chooser.randrange(3)):
            tensor = random_view(self.chooser, tensor)
        return tensor

    def destination(self, like):
        chooser, count = self.chooser, like.numel()
        same = [each for each in self.memory if each.dtype == like.dtype]
        memory = chooser.choice(same if chooser.random() < 0.6 else self.memory)
        step = chooser.choice([1, 1, 2]) if count < 1500 else 1
        start = chooser.randint(0, len(memory) - count * step)
        order = chooser.sample(range(like.dim()), like.dim() * (chooser.random() < 0.3))
        order = order or list(range(like.dim()))
        flat = memory[start : start + count * step : step]
        return flat.view([like.shape[at] for at in order]).permute(
            [order.index(at) for at in range(like.dim())]
        )

    def copy(self, source):
        if source.numel() <= 3000:
            self.destination(source).copy_(source)

    def assign(self, source):
        self.destination(source)[...] = source

    def copy_bits(self, source):
        """Integers go into memory of their own dtype, where any bits have a defined result."""
        dtype = self.chooser.choice([torch.uint8, torch.int32])
        has_room = source.dim() and source.shape[-1] * source.element_size() % 4 == 0
        if has_room and source.is_contiguous() and source.storage_offset() % 4 == 0:
            flat = source.as_strided([source.numel()], [1]).view(dtype)
            target = torch.zeros_like(part := self.view(flat), device="cpu")
            self.seen.append(target.copy_(part))

    def broadcast(self, source):
        self.destination(source.expand(2, *source.shape)).copy_(source)

    def use_destination(self, _):
        part = self.view(self.chooser.choice(self.memory).view(30, 100))
        action = self.chooser.choice([part.tolist, part.zero_, part.clone, lambda: part.add_(1)])
        self.seen.append(action())

    def use_source(self, source):
        self.chooser.choice(
            [
                lambda: self.seen.append(math.fsum(source.flatten().tolist())),
                lambda: self.copy(source.to(torch.float64).contiguous()),
                lambda: self.copy(source.reshape(-1)),
                lambda: self.copy(source.add_(1)),
                lambda: self.copy(torch.cat([source[None]] * 2)),
                lambda: source.copy_(self.destination(source)),
                lambda: self.kept.append(source),
            ]
        )()

    def use_kept(self, _):
        if self.kept:
            self.copy(self.view(self.chooser.choice(self.kept)))

    def __call__(self, weights):
        steps = [self.copy] * 6 + [self.assign, self.copy_bits, self.broadcast, self.use_kept]
        steps += [self.use_destination, self.use_source]
        for _, tensor in weights:
            for _ in range(self.chooser.randrange(4)):
                self.chooser.choice(steps)(self.view(tensor))
        return [*self.memory, *self.seen, *self.kept]
