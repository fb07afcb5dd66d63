"""The writer's bytes against safetensors', and its casts against PyTorch's."""

import hashlib
import itertools
import json

import library
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import loaded_digests, tensorlift

FP8 = {
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
}
FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
INTEGERS = {
    f"{prefix[0].upper()}{bits}": getattr(torch, f"{prefix}{bits}")
    for prefix in ("int", "uint")
    for bits in (8, 16, 32, 64)
}
DTYPES = FP8 | FLOATS | INTEGERS | {"C64": torch.complex64, "BOOL": torch.bool}

names = st.text(max_size=6).filter(lambda name: name != "__metadata__")
shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=4)


def bytes_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


@settings(max_examples=500)
@given(
    st.dictionaries(names, st.tuples(st.sampled_from(sorted(DTYPES)), shapes), min_size=1),
    st.none() | st.dictionaries(st.text(), st.text(), max_size=1),
    st.randoms(),
)
def test_random_tensors_go_both_ways_with_the_same_bytes_as_safetensors(
    tmp_path_factory, specs, metadata, generator
):
    tensors = {
        name: torch.zeros(shape, dtype=DTYPES[dtype]) for name, (dtype, shape) in specs.items()
    }
    for tensor in tensors.values():
        if tensor.numel():
            noise = list(generator.randbytes(tensor.nbytes))
            tensor.reshape(-1).view(torch.uint8).copy_(torch.tensor(noise, dtype=torch.uint8))
    path = tmp_path_factory.getbasetemp() / "written.safetensors"
    inputs = {name: (*specs[name], tensors[name].data_ptr(), None) for name in specs}
    library.save(path, inputs, metadata)
    assert path.read_bytes() == safetensors.torch.save(tensors, metadata)
    assert loaded_digests(path) == {
        name: hashlib.sha256(bytes_of(tensor)).hexdigest() for name, tensor in tensors.items()
    }


def test_an_index_is_what_pythons_json_would_write(tmp_path):
    source, names = tmp_path / "m.safetensors", ["é", '"\\', "\x7f\x01\n", "😀", "b"]
    safetensors.numpy.save_file({name: np.zeros(1) for name in names}, source)
    tensorlift("convert", source, tmp_path / "out", "--max-shard-size=16")
    text = (tmp_path / "out/model.safetensors.index.json").read_text()
    assert text == json.dumps(json.loads(text), indent=2, sort_keys=True) + "\n"
    assert json.loads(text)["weight_map"].keys() == set(names)


def save_view(path, view, cast=""):
    stored = f"{view.dtype.kind.upper()}{view.itemsize * 8}"
    library.save(path, {"w": (stored, view.shape, view.ctypes.data, view.strides)}, dtype=cast)
    return safetensors.numpy.load_file(path)["w"]


@settings(max_examples=500)
@given(st.data())
@pytest.mark.slow
def test_strides_are_honoured(tmp_path_factory, data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=4, min_side=1, max_side=6))
    dtype = data.draw(st.sampled_from(["u1", "f2", "f4", "i8"]))
    view = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    view = view[tuple(data.draw(st.slices(side)) for side in shape)]
    view = np.broadcast_to(view, (data.draw(st.integers(1, 2)), *view.shape))
    view = view.transpose(data.draw(st.permutations(range(view.ndim))))
    cast = data.draw(st.sampled_from(["", "F64"]))
    saved = save_view(tmp_path_factory.getbasetemp() / "strided.safetensors", view, cast)
    assert saved.dtype == ("f8" if cast and "f" in dtype else dtype)
    assert np.array_equal(saved, view)


@pytest.mark.parametrize("cast", ["", "F64"])
def test_a_large_fortran_array_is_not_scrambled(tmp_path, cast):
    array = np.asfortranarray(np.random.default_rng(1).random((1501, 1103), np.float32))
    assert np.array_equal(save_view(tmp_path / "m", array, cast), array)


def all_kinds_of(source):
    """Every value of a narrow dtype; for a wide one, those around each rounding step."""
    if source in FP8:
        return torch.arange(256, dtype=torch.uint8).view(FP8[source])
    if source in ("F16", "BF16"):
        return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(FLOATS[source])
    lows = [0, 1, 0xFFF, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xFFFF]
    words = (torch.arange(-(2**15), 2**15)[:, None] << 16 | torch.tensor(lows)).int().flatten()
    if source == "F32":
        return words.view(torch.float32)
    doubles = words.view(torch.float32).double().view(torch.int64)
    nudged = doubles[:, None] + torch.tensor([0, 1, -1, 1 << 28])
    extremes = torch.tensor([1e300, -1e300, 1e-300, 5e-324], dtype=torch.float64)
    return torch.cat([nudged.flatten().view(torch.float64), extremes])


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FP8 | FLOATS, FLOATS)))
def test_casts_equal_pytorchs_bit_for_bit(tmp_path, source, target):
    values = all_kinds_of(source)
    expected = values.to(FLOATS[target])
    is_number = ~expected.isnan()
    path = tmp_path / "m.safetensors"
    library.save(path, {"w": (source, values.shape, values.data_ptr(), None)}, dtype=target)
    saved = safetensors.torch.load_file(path)["w"].clone()
    assert torch.equal(saved.isnan(), ~is_number)
    assert bytes_of(saved[is_number]) == bytes_of(expected[is_number])

    safetensors.torch.save_file({"w": values}, path)
    digest = hashlib.sha256(bytes_of(saved)).hexdigest()
    assert loaded_digests(path, [f"--dtype={target}"]) == {"w": digest}
