"""Seeded random states for torch.save, and comparing what comes back."""

import collections

import pytest
import torch

DTYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.complex64]
DTYPES += [torch.int64, torch.int16, torch.int8, torch.uint8, torch.bool]
Pair = collections.namedtuple("Pair", "first second")
FORMATS = pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])


def save(state, path, is_zip=True, **options):
    torch.save(state, path, _use_new_zipfile_serialization=is_zip, **options)
    return path


def random_view(chance, base):
    shape = [chance.choice([0, 1, 2, 3, 4, 5, 5]) for _ in range(chance.randrange(4))]
    if chance.random() < 0.1:
        view = base.as_strided(shape, [chance.randrange(9) for _ in shape], chance.randrange(9))
    else:
        cube = base.view(10, 10, 10).permute(chance.sample(range(3), 3))
        steps = [chance.choice([1, 1, 2]) for _ in shape]
        view = cube[
            (
                *(slice(1, 1 + n * by, by) for n, by in zip(shape, steps, strict=True)),
                *[2] * (3 - len(shape)),
            )
        ]
    if base.is_complex() and chance.random() < 0.3:
        view = view.conj()
    if base.dtype != torch.bool and chance.random() < 0.05:
        view = torch._neg_view(view)
    if chance.random() < 0.2:
        view = torch.nn.Parameter(view, requires_grad=False)
    if chance.random() < 0.1:
        view.note = "an attribute"
    return view


def random_state(chance, is_zip):
    torch.manual_seed(chance.randrange(1 << 30))
    dtypes = chance.sample(DTYPES, 3)
    bases = [(torch.randn(1000, dtype=torch.complex64) * 50) for _ in dtypes]
    bases = [
        x if to.is_complex else x.real.to(to, copy=True).contiguous()
        for x, to in zip(bases, dtypes, strict=True)
    ]
    made = []

    def value(depth):
        if made and chance.random() < 0.1:
            return chance.choice(made)
        if depth == 0 or chance.random() < 0.2:
            plain = [None, 1.5, -(2**65), "text", b"\xff", {3}, True, torch.float16]
            is_tensor = chance.random() < 0.7
            return random_view(chance, chance.choice(bases)) if is_tensor else chance.choice(plain)
        items = [value(depth - 1) for _ in range(chance.randrange(5))]
        pairs = list(zip(["a", 5, "é b", -1], items, strict=False))
        shapes = [items, tuple(items), dict(pairs), collections.OrderedDict(pairs), Pair(items, 2)]
        made.append(chance.choice([*shapes, collections.defaultdict(list, pairs)]))
        return made[-1]

    newer = {"eight": torch.randn(3, 4).to(torch.float8_e4m3fn).t()} if is_zip else {}
    return {"root": value(3), "last": bases[0], **newer}


def flatten(value, path=()):
    if isinstance(value, torch.Tensor):
        return {".".join(map(str, path)): value.detach()}
    items = enumerate(value) if isinstance(value, list | tuple) else ()
    items = value.items() if isinstance(value, dict) else items
    return {k: v for key, each in items for k, v in flatten(each, (*path, key)).items()}


def bits(tensor):
    whole = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor)
    return tensor.dtype, tensor.shape, whole.view(-1).view(torch.uint8).numpy().tobytes()


def assert_same(ours, theirs):
    assert sorted(ours) == sorted(theirs)
    assert [name for name in ours if bits(ours[name]) != bits(theirs[name])] == []
