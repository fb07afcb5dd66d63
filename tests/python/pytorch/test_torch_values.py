"""What torch.save writes, beside what torch.load makes of it."""

import argparse
import collections
import random
import types
import zipfile

import numpy as np
import pytest
import torch
from torch_states import FORMATS, assert_same, flatten, random_state, save

import tensorlift


@FORMATS
@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_random_structures_and_views_give_what_torch_load_does(tmp_path, is_zip, protocol):
    for seed in range(25):
        chance = random.Random(f"{is_zip} {protocol} {seed}")
        path = save(random_state(chance, is_zip), tmp_path / "m", is_zip, pickle_protocol=protocol)
        expected = flatten(torch.load(path, weights_only=False))
        assert_same(tensorlift.load(path, verify=is_zip), expected)
        assert_same(dict(tensorlift.stream(path, budget=64)), expected)
        assert_same(tensorlift.load(path, engine="map"), expected)
        slices = {k: np.s_[1::2, ..., :3] for k, v in expected.items() if v.dim() > 1}
        casts = {k: v.double() if v.is_floating_point() else v for k, v in expected.items()}
        assert_same(
            tensorlift.load(path, slices=slices, dtype=torch.float64),
            {k: v[slices[k]] if k in slices else v for k, v in casts.items()},
        )


@pytest.mark.parametrize("dtype", "int16 int64 float16 float32 float64 complex64 uint8".split())  # noqa: SIM905
def test_a_big_endian_file_is_swapped(tmp_path, dtype):
    values = torch.arange(12).to(getattr(torch, dtype)) * (1 + 2j if "complex" in dtype else 3)
    with zipfile.ZipFile(save({"w": values.view(3, 4).t()}, tmp_path / "m")) as source:
        changes = {"m/byteorder": b"big", "m/data/0": values.numpy().byteswap().tobytes()}
        with zipfile.ZipFile(tmp_path / "big", "w") as target:
            for name in source.namelist():
                target.writestr(name, changes.get(name) or source.read(name))
    assert_same(tensorlift.load(tmp_path / "big"), {"w": values.view(3, 4).t()})


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this PyTorch has no FP4")
def test_fp4_counts_single_values(tmp_path):
    pairs = torch.arange(12, dtype=torch.uint8).view(3, 4).view(torch.float4_e2m1fn_x2)
    for state in {"w": pairs}, {"w": pairs, "wide": torch.ones(1).expand(3)}:
        assert tensorlift.inspect(save(state, tmp_path / "m"))["w"]["shape"] == [3, 8]
        assert_same(tensorlift.load(tmp_path / "m"), state)


class Trainer:
    def __init__(self, model):
        self.model, self.optimizer = model, torch.optim.SGD(model.parameters())
        self.callbacks = [types.SimpleNamespace(trainer=self) for _ in range(30)]
        for each in self.callbacks:
            each.others = list(self.callbacks)


def small_module():
    shared = torch.nn.Linear(3, 3)
    return torch.nn.Sequential(shared, torch.nn.BatchNorm1d(3), shared)


@FORMATS
def test_a_whole_module_has_the_names_of_its_state_dict(tmp_path, is_zip):
    module = small_module()
    assert_same(tensorlift.load(save(module, tmp_path / "m", is_zip)), module.state_dict())
    path = save(Trainer(module), tmp_path / "m", is_zip)
    assert_same(tensorlift.load(path, key="model"), module.state_dict())


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_gives_its_parameters(tmp_path):
    module = small_module()
    torch.jit.script(module).save(tmp_path / "m.pt")
    assert_same(tensorlift.load(tmp_path / "m.pt", verify=True), module.state_dict())


def test_names_are_paths_and_plain_values_are_metadata(tmp_path):
    one = torch.ones(2)
    state = {"epoch": 3, "lr": 1e-4, "name": "é", "betas": (0.9, 1.0), "best": None, "seed": 2**70}
    state |= {"args": argparse.Namespace(fast=True), "net": collections.OrderedDict(w=one, n=-2)}
    state |= {7: [one, {(1, "b"): one}]}
    header = tensorlift.inspect(path := save(state, tmp_path / "m"))
    assert header.pop("__metadata__") == {
        **{"epoch": "3", "lr": "0.0001", "name": "é", "betas": "[0.9, 1.0]", "best": "null"},
        **{"seed": str(2**70), "args.fast": "true", "net.n": "-2"},
    }
    assert set(header) == {"net.w", "7.0", "7.1.1.b"}
    assert tensorlift.inspect(path, key="net")["__metadata__"] == {"n": "-2"}
    assert list(tensorlift.load(path, key="net.w")) == ["tensor"]
    assert list(tensorlift.load(save(one, tmp_path / "bare"))) == ["tensor"]
    with pytest.raises(
        tensorlift.SafetensorError, match='key "ne"; the names start with "net", "7"'
    ):
        tensorlift.load(path, key="ne")


def test_two_paths_with_one_name_are_shown(tmp_path):
    state = {"a": {"b": torch.ones(1)}, "a.b": torch.ones(2), "c": torch.ones(3)}
    with pytest.raises(tensorlift.SafetensorError, match=r"\['a'\]\['b'\] and at \['a.b'\]"):
        tensorlift.load(path := save(state, tmp_path / "m"))
    assert len(tensorlift.load(path, key="c")["tensor"]) == 3


class Recorder:
    def __init__(self, layers):
        self.layers = layers

    def __call__(self, *_):
        pass


def test_hooks_that_refer_back_cost_a_module_none_of_its_names(tmp_path):
    module = small_module()
    for each in module:
        each.register_forward_hook(Recorder(list(module)))
    path = save({"best": module, "model": module}, tmp_path / "m")
    for key in "best", "model":
        found = tensorlift.load(path, key=key)
        assert_same({k: v for k, v in found.items() if "hooks" not in k}, module.state_dict())


def test_attributes_of_tensors_and_odd_keys_have_names(tmp_path):
    plain, parameter = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    plain.scale = parameter.scale = torch.zeros(1)
    state = {"w": plain, "p": parameter, "by": {np.int64(1): torch.ones(1)}}
    found = tensorlift.load(save(state, tmp_path / "m"))
    assert set(found) == {"w", "w.scale", "p", "p.scale", "by.#0"}


def test_limits_count_only_what_is_below_the_key(tmp_path):
    state = {"history": [{"loss": 1.5, "step": at} for at in range(40_000)], "epoch": 3}
    state |= {"mask": torch.ones(1).expand(1 << 16, 1 << 16), "model": {"w": torch.ones(2)}}
    assert list(tensorlift.inspect(save(state, tmp_path / "m"), key="model")) == ["w"]
    with pytest.warns(UserWarning, match="plain values"):
        header = tensorlift.inspect(save(state | {"mask": None}, tmp_path / "m"))
    assert header["__metadata__"]["epoch"] == "3"
