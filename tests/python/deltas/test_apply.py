"""Patching live tensors."""

import os
import signal
import threading

import numpy as np
import pytest
import torch
from weights import bits, cloned, noise, stepped, versions

from tensorlift import SafetensorError, apply_delta, save_delta
from tensorlift._delta.update import Update


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    folder, states = tmp_path_factory.mktemp("chain"), versions(3)
    states.append(stepped(states[-1], 3, 2))  # Most of it is stored whole.
    deltas = [folder / str(number) for number in range(3)]
    for old, new, path in zip(states, states[1:], deltas, strict=False):
        save_delta(old, new, path)
    return states, deltas


def with_gaps(tensor):
    integers = getattr(torch, f"int{8 * tensor.dtype.itemsize}")
    room = torch.zeros((*reversed(tensor.shape), 2), dtype=integers)
    view = room[..., 1].permute(*reversed(range(tensor.dim()))) if tensor.dim() else room[1]
    return view.copy_(tensor.view(integers)).view(tensor.dtype)


def on_a_gpu(tensor):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return tensor.cuda()


@pytest.mark.parametrize("place", [torch.clone, with_gaps, on_a_gpu])
def test_tensors_are_patched_where_they_are(chain, place):
    states, deltas = chain
    live = {name: place(tensor) for name, tensor in states[0].items()}
    before = dict(live)
    apply_delta(live, deltas[0])
    assert bits({name: each.cpu() for name, each in before.items()}) == bits(states[1])
    apply_delta(live, deltas[1:])
    assert bits({name: each.cpu() for name, each in before.items()}) == bits(states[3])


def test_the_way_for_a_gpu_gives_the_same_on_the_host(chain):
    from tensorlift._delta import scatter, shards

    states, deltas = chain
    live = cloned(states[0])
    for path in deltas:
        delta = shards._native.open_delta(os.fsencode(path))
        for shard in (each for each in shards.shards_of(live).values() if each.size):
            for step in scatter.scatter_steps(delta, shard):
                step()
    assert bits(live) == bits(states[3])


def test_arrays_of_any_layout_are_patched(tmp_path):
    grid = np.arange(6000.0).reshape(60, 100)
    old = {"plain": grid.copy(), "turned": grid.copy().T, "swapped": grid.astype(">f8")}
    new = {name: np.where(each % 77 == 0, -each, each) for name, each in old.items()}
    save_delta(old, new, tmp_path / "delta")
    apply_delta(dict(old), tmp_path / "delta")
    np.testing.assert_equal(old, new)


def test_a_refusal_changes_nothing(chain):
    states, deltas = chain
    live = cloned(states[1])
    almost = live | {"U64": states[0]["U64"]}
    for state, chosen, message in [
        (live, deltas[0], "applied already"),
        (live, deltas[2], "has other values"),
        (live, [deltas[1], deltas[1]], "applied twice"),
        (almost, deltas[1], "'U64' has other values"),
        (live | {"more": torch.ones(1)}, deltas[1], "'more' is not in the base"),
        ({k: v for k, v in live.items() if k != "line"}, deltas[1], "'line' is missing"),
        (live | {"line": live["line"].view(torch.half)}, deltas[1], r"'line' is not BF16 \[999\]"),
    ]:
        with pytest.raises(SafetensorError, match=message):
            apply_delta(state, chosen)
        assert bits(live) == bits(states[1])


def tied_module(seed):
    torch.manual_seed(seed)
    module = torch.nn.Sequential(torch.nn.Embedding(50, 40), torch.nn.Linear(40, 50))
    module[1].weight = module[0].weight
    return module


@pytest.mark.parametrize("dropped", ["", "1.weight"])
def test_a_tied_tensor_is_patched_once(tmp_path, dropped):
    module, other = tied_module(0), tied_module(0)
    other[0].weight.data[::9, 3] += 1
    states = (
        {k: v for k, v in each.state_dict().items() if k != dropped} for each in (module, other)
    )
    save_delta(*states, tmp_path / "delta")
    loss = module(torch.tensor(1)).square().sum()
    apply_delta(module, tmp_path / "delta")
    assert bits(module.state_dict()) == bits(other.state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"1.weight": torch.ones(50, 40)}, "are tied here, and differ in the result"),
        ({"1.bias": torch.ones(3)}, "only a plain dict allows"),
        ({"more": torch.ones(3)}, "only a plain dict allows"),
    ],
)
def test_a_module_refuses_what_it_cannot_become(tmp_path, change, message):
    module = tied_module(0)
    before = bits(module.state_dict())
    save_delta(module, tied_module(1).state_dict() | change, tmp_path / "delta")
    with pytest.raises(RuntimeError, match=message):
        apply_delta(module, tmp_path / "delta")
    assert bits(module.state_dict()) == before


def test_tensors_that_overlap_or_repeat_are_refused(tmp_path):
    flat = noise((100,), torch.int32)
    for old in {"a": flat[:60], "b": flat[40:]}, {"a": flat[:1].expand(9)}:
        save_delta(old, stepped(cloned(old), 1), tmp_path / "delta")
        with pytest.raises(ValueError, match=r"overlap in part|can be written"):
            apply_delta(old, tmp_path / "delta")
    assert torch.equal(flat, noise((100,), torch.int32))


def test_ctrl_c_does_not_stop_an_update_half_way():
    update, done, heard = Update(), [], threading.Event()

    def interrupt(*_):
        heard.set()
        raise KeyboardInterrupt

    update.add_step(lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT))
    update.add_step(lambda: done.append(heard.wait(60)))
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            update.apply()
    finally:
        signal.signal(signal.SIGINT, before)
    assert done == [True]
