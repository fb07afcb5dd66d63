"""PyTorch on a real GPU."""

import gc
import threading

import numpy as np
import pytest
import safetensors.torch
import torch
from support import as_json, safetensors_digests

import tensorlift
import tensorlift.torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def state():
    torch.manual_seed(0)
    tensors = {f"layer.{i}": torch.randn(1000 + i, 2001).bfloat16() for i in range(24)}
    tensors |= {"empty": torch.ones(0, 3), "scalar": torch.tensor(7), "mask": torch.ones(5) > 0}
    return tensors | {"eight": torch.randn(99).to(torch.float8_e4m3fn)}


@pytest.fixture(scope="module")
def model(state, tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "model.safetensors"
    safetensors.torch.save_file(state, path)
    return path


@pytest.fixture(params=["auto", "cufile"])
def engine(request, model):
    try:
        tensorlift.load(model, only="scalar", engine=request.param)
    except NotImplementedError as lack:
        pytest.skip(str(lack))
    return request.param


def assert_same(loaded, expected):
    assert loaded.keys() == expected.keys()
    for name, tensor in expected.items():
        ours = loaded[name]
        assert (ours.device.type, ours.dtype, ours.shape) == ("cuda", tensor.dtype, tensor.shape)
        assert torch.equal(ours.cpu().double(), tensor.double()), name


def keep_busy():
    torch.cuda._sleep(300_000_000)


def test_each_way_to_load(model, state, engine):
    assert_same(tensorlift.load(model, device="cuda", engine=engine), state)
    assert_same(dict(tensorlift.stream(model, device=0, budget="9MB", engine=engine)), state)
    slices = {"layer.1": np.s_[3, None], "layer.10": np.s_[:, 5:900:2]}
    loaded = tensorlift.load(model, "pt", "cuda:0", "float32", list(slices), slices, engine=engine)
    assert_same(loaded, {name: state[name][index].float() for name, index in slices.items()})
    report = as_json("load", model, "--device=cuda", "--sha256")
    assert report["sha256"] == safetensors_digests(model)


def test_the_drop_in(model, state):
    assert_same(tensorlift.torch.load_file(model, torch.device("cuda")), state)
    with tensorlift.safe_open(model, "pt", "cuda:0") as file:
        names, found = file.keys(), {}
        threads = [
            threading.Thread(target=lambda: found.update({n: file.get_tensor(n) for n in names}))
            for _ in range(3)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert_same(found, state)
        assert_same({"": file.get_slice("layer.2")[5:9, 1:]}, {"": state["layer.2"][5:9, 1:]})
        with file.prefetch() as loader:
            assert_same(dict(loader), state)


def test_a_traced_load(model, state):
    def load(weights):
        found = {
            name: each.t() if each.dim() == 2 and "1" in name else each for name, each in weights
        }
        return {
            k: torch.empty(v.shape, dtype=v.dtype, device="cuda").copy_(v) for k, v in found.items()
        }

    expected = {name: each.cpu() for name, each in load(state.items()).items()}
    assert_same(tensorlift.load_through(load, model), expected)


def test_pytorch_keeps_the_books(model, state):
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    loaded = tensorlift.load(model, device="cuda")
    held = torch.cuda.memory_allocated()
    assert held - before[0] >= sum(tensor.nbytes for tensor in state.values())
    del loaded["layer.3"]
    assert held - torch.cuda.memory_allocated() >= state["layer.3"].nbytes
    tensors = tensorlift.stream(model, device="cuda")
    next(tensors)
    del loaded, tensors
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == before


def test_pytorch_asks_the_driver_for_memory_in_a_few_calls(model):
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_stats().get("segment.large_pool.allocated", 0)
    loaded = tensorlift.load(model, device="cuda")
    assert torch.cuda.memory_stats()["segment.large_pool.allocated"] - before <= 2 < len(loaded)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_one_load_fills_two_gpus(model, state):
    targets = {
        name: torch.empty_like(tensor, device=f"cuda:{number % 2}")
        for number, (name, tensor) in enumerate(state.items())
    }
    tensorlift.load_into(targets, model)
    assert_same(targets, state)


def test_too_little_memory_is_pytorchs_error_and_leaks_nothing(model):
    gc.collect()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    torch.cuda.set_per_process_memory_fraction(50e6 / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            tensorlift.load(model, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_allocated() == before
    with pytest.raises(RuntimeError, match="no such GPU"):
        tensorlift.load(model, device="cuda:99")


def test_load_into_follows_the_current_stream(model, state, engine):
    targets = {name: torch.empty_like(tensor, device="cuda") for name, tensor in state.items()}
    targets["layer.0"] = targets["layer.0"].float()
    targets["layer.1"] = targets["layer.1"].T.contiguous().T
    targets["layer.2"] = targets["layer.2"].cpu()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        targets["layer.5"].zero_()
        tensorlift.load_into(targets, model, engine=engine)
    torch.cuda.synchronize()
    targets["layer.2"] = targets["layer.2"].cuda()
    assert_same(targets, state | {"layer.0": state["layer.0"].float()})


def test_saves_follow_the_current_stream(model, state, engine, tmp_path):
    source = {name: tensor.cuda() for name, tensor in state.items()}
    source["layer.1"] = source["layer.1"].T.contiguous().T
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        contiguous = source | {"layer.1": source["layer.1"].contiguous()}
        source["layer.5"].neg_()
        keep_busy()
        source["layer.5"].neg_()
        tensorlift.torch.save_file(contiguous, tmp_path / "drop-in")
        tensorlift.save(source, tmp_path / "plain", engine=engine)
        future = tensorlift.save_async(source, tmp_path / "async", engine=engine)
        source["layer.5"].zero_()
        future.result()
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {model.read_bytes()}
