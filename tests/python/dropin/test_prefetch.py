"""The loader behind `prefetch`. Only its receiver differs on a GPU, which test_gpu.py covers."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tensorlift
from tensorlift._core.arguments import open_model
from tensorlift._dropin.prefetch import requests_for
from tensorlift._frameworks.pytorch import receive

STATE = {f"t{i}": torch.full([4, 3], float(i)).cumsum(0) for i in range(9)}


@pytest.fixture
def path(tmp_path):
    tensorlift.save(STATE, tmp_path / "m")
    return tmp_path / "m"


def prefetch(model, plan=None):
    return tensorlift.PrefetchLoader(model, requests_for(model, plan), receive)


def test_each_tensor_of_the_plan_is_handed_out_once(path):
    with prefetch(open_model(path), {"t7": slice(-3, 3), "t2": None, "t4": slice(2, 2)}) as loader:
        assert (loader.names(), len(loader)) == (["t2", "t4", "t7"], 3)
        assert torch.equal(loader.take("t7"), STATE["t7"][1:3])
        assert {name: len(each) for name, each in loader} == {"t2": 4, "t4": 0}
        assert dict(loader) == {}
        for name, cause in ("t2", "already delivered"), ("t1", "not in the prefetch plan"):
            with pytest.raises(tensorlift.SafetensorError, match=cause):
                loader.take(name)
    with pytest.raises(tensorlift.SafetensorError, match="closed"):
        loader.take("t2")


def test_threads_divide_the_tensors(path):
    with prefetch(open_model(path)) as loader, ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(list, [loader] * 3))
    assert sorted(name for part in parts for name, _ in part) == list(STATE)


def test_a_failed_read_is_raised_to_whoever_waits(path):
    model = open_model(path, hold_files=True)
    os.truncate(path, 700)
    with pytest.raises(tensorlift.SafetensorError, match=path.name):
        prefetch(model).take("t8")


@pytest.mark.parametrize(
    ("plan", "cause"), [({}, "no tensors"), ({"t1": slice(0, 5)}, "out of range")]
)
def test_a_plan_is_not_clamped(path, plan, cause):
    with pytest.raises(tensorlift.SafetensorError, match=cause):
        tensorlift.safe_open(path, "pt").prefetch(plan, device=0)


def test_a_gpu_that_is_missing_is_reported_on_opening(path):
    with pytest.raises(RuntimeError, match="no such GPU"):
        tensorlift.safe_open(path, "pt", "cuda:99")
