"""save_state and load_state."""

import json
import math
import os
import pickle
import struct
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from states import damage, exact
from support import ROOT, python

import tensorlift
from tensorlift import PerRank, load_state, save_state

SAMPLE = ROOT / "tests/released/state-1.safetensors"


def sample_state():
    """What tests/released/state-1.safetensors holds. It has every kind of node."""
    weight = torch.arange(6.0).view(2, 3)
    module = OrderedDict(weight=weight, tied=weight, bias=torch.nn.Parameter(torch.ones(2).half()))
    module._metadata = OrderedDict({"": {"version": 1}})
    return {
        "model": module,
        "optimizer": {"state": {0: {"step": torch.tensor(3.0)}}, "betas": (0.9, 0.999)},
        "numbers": [1, -(2**70), 1.0, -0.0, math.inf, -math.inf, math.nan, -math.nan, 1 - 2j],
        "texts": ["é", "\udc80", b"\0\xff", bytearray(b"a"), Path("a/b")],
        "others": [None, True, range(1, 9, 2), {1, "a"}, frozenset([(1, 2)]), deque([1], 5)],
        "mappings": [Counter({3: 2}), defaultdict(list, a=[1]), {(1, "a"): None, 2.5: 0, None: 1}],
        "torch": [torch.bfloat16, torch.device("cuda", 3), torch.Size([2, 3])],
        "wide": torch.tensor([1 + 2j], dtype=torch.complex128),
        "numpy": [np.arange(3, dtype="u2"), np.array(["ab"]), np.float32(0.1), np.dtype(">i4")],
        "own": PerRank({"position": 7, "seen": torch.arange(2)}),
    }


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def round_trip(state, path, **options):
    save_state(state, path, durable=False, **options)
    loaded = load_state(path)
    assert exact(loaded) == exact(state)
    return loaded


def test_every_kind_of_value_comes_back(tmp_path):
    round_trip(sample_state(), tmp_path / "one.safetensors")
    round_trip(sample_state(), tmp_path / "shards", max_shard_size=16)


def test_the_committed_sample_opens_and_is_what_a_save_writes(path):
    assert exact(load_state(SAMPLE)) == exact(sample_state())
    save_state(sample_state(), path)
    assert path.read_bytes() == SAMPLE.read_bytes()


KEYS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(st.characters())
    | st.binary(),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2),
    max_leaves=3,
)
TENSORS = st.builds(torch.arange, st.integers(0, 3)) | st.builds(np.ones, st.integers(0, 3))
NAMES = st.sampled_from(["a", "a.a", "a~2", "0", 0, "", "__state__", "__metadata__", "dict"])
STATES = st.recursive(
    KEYS | TENSORS | st.complex_numbers() | st.sets(KEYS, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.builds(PerRank, inner)
        | st.dictionaries(NAMES | KEYS, inner, max_size=4)
    ),
)


@given(STATES)
@settings(max_examples=300, suppress_health_check=list(HealthCheck))
def test_any_nesting_comes_back(path, state):
    round_trip(state, path)


def test_safetensors_reads_the_tensors_by_their_paths(path):
    state = {"a": {"b": [torch.ones(1)], 3: torch.zeros(2)}, "a.3": torch.ones(3), "n": 1}
    round_trip(state, path)
    tensors = safetensors.torch.load_file(path)
    structure = json.loads(bytes(tensors.pop("__state__").numpy()))
    assert {name: len(each) for name, each in tensors.items()} == {"a.b.0": 1, "a.3": 2, "a.3~2": 3}
    assert (structure["version"], structure["state"]["dict"]["n"]) == (1, 1)


def test_tied_tensors_are_stored_once_and_come_back_tied(path):
    weight, array = torch.nn.Parameter(torch.randn(4, 4)), np.arange(5)
    wave = torch.randn(3, dtype=torch.complex64)
    state = [weight, weight, weight.detach(), array, array[:], weight.detach().T, wave, wave.conj()]
    loaded = round_trip(state, path)
    assert loaded[0] is loaded[1]
    assert loaded[0].data_ptr() == loaded[2].data_ptr()
    assert loaded[3] is loaded[4]
    assert tensorlift.load(path).keys() == {"0", "3", "5", "6", "7", "__state__"}


def test_a_key_finds_a_tensor_that_is_stored_outside_it(path):
    module = torch.nn.Linear(2, 2)
    module.tied = module.weight
    save_state({"ema": module.state_dict(), "model": module.state_dict()}, path)
    for key in "ema", "model":
        loaded = tensorlift.load(path, key=key, verify=True)
        assert exact(loaded) == exact({"bias": module.bias.data, "weight": module.weight.data})
        assert "tensorlift.ties.v1" not in tensorlift.inspect(path, key=key)["__metadata__"]


def test_arrays_of_any_layout_and_dtype_come_back(path):
    grid = np.arange(24.0).reshape(4, 6)
    record = np.array([(1, 2.5)], [("a", "i1"), ("b", "f8", (2,))])
    arrays = [grid.T, grid[::-1, 1::2], grid.astype(">f4"), grid.astype("c16").T, np.array(1.5)]
    arrays += [record, np.array(["2020-01-01"], "M8[D]"), np.zeros((0, 2), "U3"), np.array(2j)]
    scalars = [np.bool_(True), np.str_("é"), np.bytes_(b"a"), np.float64("nan"), np.uint64(2**63)]
    round_trip([*arrays, *scalars, record[0], np.datetime64("2020-01-01"), record.dtype], path)


def test_a_structure_may_be_larger_than_a_header(path):
    state = {"text": "x" * 110_000_000, "losses": [step / 7 for step in range(100_000)]}
    save_state(state, path, durable=False)
    assert load_state(path) == state


def itself():
    state = [1]
    state.append({"again": state})
    return state


def nested(levels):
    state = {}
    for _ in range(levels - 1):
        state = {1: state}
    return state


def test_a_state_may_nest_up_to_the_limit(path):
    save_state(nested(128), path)
    assert load_state(path) == nested(128)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (len, r"'a\.1', type builtin_function"),
        (torch.nn.ReLU(), "state_dict"),
        (namedtuple("Point", "x")(1), "type Point"),
        ({object(): 1}, r"'a\.1', a key of type object"),
        ({torch.ones(1)}, "a key of type Tensor"),
        (defaultdict(lambda: 1), "factory"),
        (np.array([None]), r"'a\.1'.* Python objects"),
        (np.ma.array([1]), "MaskedArray"),
        (torch.ones(2).to_sparse(), r"'a\.1'.* sparse"),
        (torch.ones(2, device="meta"), r"'a\.1'.* no memory"),
        (itself(), r"'a\.1\.1\.again': it contains itself"),
        (nested(127), "128 levels"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_stored_is_refused_by_its_path(tmp_path, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        save_state({"a": [torch.ones(1), value]}, f"{tmp_path}/new/")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["__state__", "model.weight", "numpy.0"])
def test_damage_is_found(path, name):
    save_state(sample_state(), path)
    damage(path, name)
    with pytest.raises(tensorlift.DamagedError, match=name) as caught:
        load_state(path)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), tensorlift.DamagedError)


def test_a_header_that_contradicts_the_structure_is_found(path):
    save_state({"w": torch.ones(2)}, path)
    path.write_bytes(path.read_bytes().replace(b'"F32"', b'"I32"'))
    with pytest.raises(tensorlift.SafetensorError, match=r"'w' is I32 \[2\], and the structure"):
        load_state(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2}', "needs a later Tensorlift"),
        ("[" * 100_000, "malformed"),
        ("\xff", "malformed"),
        *(
            (json.dumps({"version": 1, "world_size": 1, "state": node}), message)
            for node, message in [
                ({"os.system": "true"}, "unknown type 'os.system'"),
                ({"torch.dtype": "load"}, "no dtype 'load'"),
                ({"defaultdict": {}, "factory": "print"}, "malformed"),
                ({"numpy.dtype": "O"}, "Python objects"),
                ({"ndarray": "w", "dtype": "O", "shape": [1]}, "Python objects"),
                ({"tensor": "w", "dtype": "uint8", "shape": [2**60]}, "the structure says"),
                ({"tensor": "x", "dtype": "uint8", "shape": [8]}, "'x' is missing"),
                ({"set": [[]]}, "malformed"),
                ({}, "malformed"),
            ]
        ),
    ],
    ids=lambda each: each[-30:],
)
def test_a_bad_structure_is_an_error_that_names_the_file(path, text, message):
    structure = np.frombuffer(text.encode("latin-1"), np.uint8)
    tensorlift.save({"w": np.frombuffer(struct.pack("q", 1), "u1"), "__state__": structure}, path)
    with pytest.raises(tensorlift.SafetensorError, match=f"{path}: .*{message}"):
        load_state(path)


def test_an_ordinary_model_is_no_state(path):
    tensorlift.save({"w": torch.ones(1)}, path)
    with pytest.raises(ValueError, match=r"no saved state.*tensorlift\.load"):
        load_state(path)


def test_a_state_without_tensors_needs_no_framework(tmp_path):
    python(
        """
        import sys, tensorlift
        sys.modules["torch"] = sys.modules["numpy"] = None
        state = {"epoch": 3, "rng": tensorlift.RNGState()}
        tensorlift.Checkpoints("run").save(1, state).result()
        state["epoch"] = 0
        assert tensorlift.Checkpoints("run").restore(state) == 1
        assert state["epoch"] == tensorlift.load_state("run/step-1")["epoch"] == 3
        """,
        cwd=tmp_path,
    )
