"""Seeded comparisons with safetensors and NumPy on generated input."""

import math
import random
import re
import struct

import library
import make_cases
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import safetensors_tensors

TOKENS = [
    *b'{ } [ ] , : " \\ - . e 0 1 2 4 8 16 -0 01 1.0 1e999 1e308 null true {} [] ""'.split(),
    *b'"dtype" "shape" "data_offsets" "__metadata__" "U8" "F4" "F32" {"F32":null} "x":1,'.split(),
    *rb'\u0000 \ud800 \u0061 18446744073709551615 4294967296 "a":["U8",[0],[8,8]],'.split(),
    *[b'"a"', b'"b"'],
    *[b"", b" ", b"\n", b"\0", b"\x0c", b"\xc3", b"\xc3\xa9", b"[" * 125 + b"]" * 125],
]


@pytest.mark.slow
def test_mutated_headers_are_accepted_or_refused_as_by_safetensors():
    generator = random.Random(1)
    seeds = list(make_cases.valid_cases().values())
    accepted = 0
    for _ in range(200_000):
        seed = generator.choice(seeds)
        end = 8 + struct.unpack_from("<Q", seed)[0]
        tokens = re.findall(rb'"[^"]*"|\d+|.', seed[8:end], re.DOTALL)
        for _ in range(generator.choice([1, 1, 1, 2, 3])):
            at = generator.randrange(len(tokens))
            token = generator.choice(generator.choice([TOKENS, tokens]))
            cut = generator.choice([0, 1, len(tokens[at])])
            tokens[at] = generator.choice([token, tokens[at][:cut] + token + tokens[at][cut:]])
        content = make_cases.frame(b"".join(tokens), seed[end:], pad=b"")
        expected = safetensors_tensors(content)
        assert library.count_tensors(content) == (None if expected is None else len(expected)), (
            content
        )
        accepted += expected is not None
    assert accepted > 5000


bounds = st.none() | st.integers(-9, 9)
slices = st.builds(slice, bounds, bounds, st.none() | st.integers(-4, 4).filter(bool))


@settings(max_examples=1500)
@given(st.data())
@pytest.mark.slow
def test_slices_are_numpys(tmp_path_factory, data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=5, min_side=0, max_side=7))
    dtype = data.draw(st.sampled_from([np.uint8, np.float16, np.int32, np.complex64]))
    index = tuple(data.draw(st.lists(slices, min_size=1, max_size=len(shape))))
    array = np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    path = tmp_path_factory.getbasetemp() / "slices.safetensors"
    safetensors.numpy.save_file({"w": array}, path)
    assert library.load_slice(path, b"w", index) == (array[index].shape, array[index].tobytes())
