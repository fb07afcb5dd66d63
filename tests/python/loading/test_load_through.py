"""`load_through` gives what real tensors would, and reads only what is copied."""

import copy
import ctypes
import functools
import os
import pickle
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import faulty
import numpy as np
import programs
import pytest
import torch
from support import python

import tensorlift

STATE = {
    "w": torch.arange(64 * 48, dtype=torch.float32).view(64, 48),
    "b": torch.arange(48, dtype=torch.bfloat16),
}


@pytest.fixture
def model(tmp_path):
    tensorlift.save(STATE, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def traced(function, model, **options):
    reports = []
    result = tensorlift.load_through(function, model, report=reports.append, **options)
    return result, reports[0]


def with_w(function, model):
    return traced(lambda weights: function(next(weights)[1]), model, only="w")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.filterwarnings("ignore:.*the cast to")
def test_random_programs_give_what_real_tensors_do(tmp_path, mode):
    tensorlift.save(programs.make_state(), tmp_path, max_shard_size="20KB")
    first = 1000 * int(os.environ.get("TENSORLIFT_SEED", mode is torch.no_grad))
    planned = fallen_back = early = 0
    for seed in range(first, first + 250):
        with mode():
            expected = programs.Program(seed)(tensorlift.stream(tmp_path))
            found, report = traced(programs.Program(seed), tmp_path)
        assert programs.bits(found) == programs.bits(expected), seed
        assert {type(each) for each in found if torch.is_tensor(each)} == {torch.Tensor}
        planned += report.planned_bytes
        fallen_back += report.fallback_bytes
        early += report.early_bytes
    assert min(planned, fallen_back, early) > 100_000


@pytest.mark.parametrize("seed", range(3))
def test_any_chain_of_views_is_planned(tmp_path, seed):
    stored = torch.arange(6 * 8 * 12, dtype=torch.int32).view(6, 8, 12)
    tensorlift.save({"w": stored}, tmp_path / "m.safetensors")

    def view_of(tensor, number):
        chooser = random.Random(number)
        for _ in range(4):
            tensor = programs.random_view(chooser, tensor)
        return tensor

    for number in range(200 * seed, 200 * seed + 200):
        expected = view_of(stored, number)
        found, report = with_w(
            lambda w, number=number: torch.empty_like(v := view_of(w, number)).copy_(v),
            tmp_path / "m.safetensors",
        )
        assert torch.equal(found, expected), number
        assert report == (expected.nbytes, 0, 0, {}), number


TRACED = {
    "rows": lambda w: w.narrow(0, 16, 16),
    "columns": lambda w: w.chunk(4, 1)[1],
    "a transpose": lambda w: w.T[:24],
    "heads": lambda w: w.reshape(4, 2, 8, 48)[:, 1],
    "every other": lambda w: w[..., ::2],
    "a flat range": lambda w: w.flatten()[100:1000],
    "bytes": lambda w: w.view(torch.uint8)[:, 16:64],
    "other bits": lambda w: w.data.view(torch.int32).t(),
    "nothing new": lambda w: w.to("cpu", torch.float32).contiguous().float().detach(),
    "one element": lambda w: w[3, 4],
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("view", TRACED)
def test_only_the_bytes_of_a_copied_view_are_planned(model, view, mode):
    expected = TRACED[view](STATE["w"])
    target = torch.nn.Parameter(torch.zeros(2, *expected.shape, dtype=expected.dtype), False)

    def load(w):
        target[1] = TRACED[view](w)
        target.data[0].fill_(1)
        return "done"

    with mode():
        assert with_w(load, model) == ("done", (expected.nbytes, 0, 0, {}))
    assert torch.equal(target[1], expected)


class Weight(torch.nn.Parameter):
    pass


def in_a_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def script(source):
    return torch.jit.CompilationUnit(f"def f(x: Tensor):\n    return {source}\n").f


USES = {
    "item": lambda x: x[5, 5].item(),
    "tolist": lambda x: x.tolist(),
    "numpy": lambda x: x.numpy().tolist(),
    "asarray": lambda x: np.asarray(x[1:]).tolist(),
    "dlpack": lambda x: np.from_dlpack(x).tolist(),
    "data_ptr": lambda x: ctypes.string_at(x[:1].data_ptr(), 1000),
    "storage": lambda x: x[:1].untyped_storage().tolist(),
    "repr": repr,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)).tolist(),
    "deepcopy": lambda x: copy.deepcopy(x).tolist(),
    "tensor": lambda x: torch.tensor([x[0, 1], x[0, 2]]).tolist(),
    "an index": lambda x: list(range(9))[x[0, 3].int()],
    "gathering": lambda x: x[[3, 1]].tolist(),
    "out": lambda x: torch.add(x, 1, out=torch.empty(0)).tolist(),
    "an operator": lambda x: torch.ops.aten.sum(x).item(),
    "TorchScript": lambda x: script("x.t().sum()")(x).item(),
    "a parameter": lambda x: (type(made := Weight(x)), made.requires_grad, made.tolist()),
    "a new thread": lambda x: in_a_new_thread(x.tolist),
}


@pytest.mark.parametrize("use", USES)
def test_any_other_use_of_a_tensor_finds_its_values(model, use):
    found, report = with_w(USES[use], model)
    assert found == USES[use](STATE["w"])
    assert (list(report.fallbacks), report.fallback_bytes) == (["w"], STATE["w"].nbytes)


@pytest.mark.parametrize("use", USES)
def test_a_copy_lands_before_its_destination_is_used(model, use):
    found, report = with_w(lambda w: USES[use](torch.zeros(64, 48).copy_(w)), model)
    assert found == USES[use](STATE["w"])
    assert report.fallbacks == {}


def test_a_thread_that_runs_already_gets_real_tensors(model):
    target, rows, start = torch.zeros(2, 48), queue.SimpleQueue(), threading.Thread.start
    thread = threading.Thread(target=lambda: (own := rows.get(), target[1].copy_(own[9])))
    thread.start()

    def load(w):
        target.copy_(w[:2])
        rows.put(w[:10])
        thread.join()

    assert with_w(load, model)[1].fallbacks == {"w": "another thread"}
    assert torch.equal(target, STATE["w"][[0, 9]])
    assert threading.Thread.start is start


def test_a_pool_that_runs_already_finds_the_copies_made(model):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        found, _ = with_w(lambda w: pool.submit(torch.zeros(48).copy_(w[1]).tolist).result(), model)
    assert found == STATE["w"][1].tolist()


def test_the_copies_of_a_nested_load_come_after_earlier_ones(model):
    target = torch.zeros(48)
    with_w(lambda w: (target.copy_(w[1]), with_w(lambda v: target.copy_(v[2]), model)), model)
    assert torch.equal(target, STATE["w"][2])


def test_tensors_that_are_kept_become_plain_ones(model):
    layer = torch.nn.Linear(48, 64)

    def load(weights):
        state = dict(weights)
        layer.weight.data = state["w"]
        return state["b"][1:], state["b"]

    (tail, whole), report = traced(load, model)
    assert torch.equal(layer.weight, STATE["w"])
    assert (type(tail), type(whole), report.fallbacks["b"]) == (*[torch.Tensor] * 2, "being kept")
    whole[1] = 99
    assert tail[:2].tolist() == [99, 2]
    assert programs.bits(dict(traced(lambda weights: weights, model)[0])["w"]) == programs.bits(
        STATE["w"]
    )


def test_load_state_dict_is_planned_with_its_casts(model):
    module = torch.nn.ParameterDict({"w": torch.zeros(64, 48).half(), "b": torch.zeros(48)})
    seen = []
    result, report = traced(
        lambda weights: module.load_state_dict(dict(weights)),
        model,
        progress=lambda *figures: seen.append(figures),
    )
    assert (result.missing_keys, report.fallbacks, report.early_bytes) == ([], {}, 0)
    assert all(torch.equal(module[k], STATE[k].to(module[k].dtype)) for k in STATE)
    assert seen[-1] == (64 * 48 * 2 + 48 * 4,) * 2


def test_a_function_that_raises_has_made_its_copies(model):
    target = torch.zeros(64, 48)
    with pytest.raises(RuntimeError, match="size"):
        with_w(lambda w: target.copy_(w).copy_(w.t()), model)
    assert torch.equal(target, STATE["w"])


def test_a_failed_read_is_raised_even_if_the_function_hides_it(model):
    def load(w):
        os.truncate(model, 200)
        with pytest.raises(tensorlift.SafetensorError):
            w.sum()

    with pytest.raises(tensorlift.SafetensorError, match="model"):
        with_w(load, model)


def test_damage_is_found_in_planned_tensors_and_in_others(tmp_path):
    tensorlift.save(STATE, path := tmp_path / "m.safetensors", checksum=True)
    content = bytearray(path.read_bytes())
    content[-1000] ^= 1
    path.write_bytes(content)
    for use in torch.zeros(64, 48).copy_, torch.sum:
        with pytest.raises(tensorlift.SafetensorError, match="checksum"):
            tensorlift.load_through(lambda w, use=use: use(dict(w)["w"]), path, verify=True)


def test_a_url_is_asked_for_what_is_used_and_for_what_layers_have_in_common(tmp_path):
    state = {f"{i}.scale": torch.full([1], i / 2) for i in range(200)}
    state |= {f"{i}.weight": torch.full([64, 1024], i).half() for i in range(16)}
    tensorlift.save(state, path := tmp_path / "model.safetensors")
    target, scales = torch.zeros(16, 16, 1024), []

    def load(weights):
        for name, tensor in weights:
            if "scale" in name:
                scales.append(tensor.item())
            else:
                target[int(name.split(".")[0])] = tensor[16:32]

    with faulty.Server({path.name: path.read_bytes()}) as server:
        tensorlift.load_through(load, f"{server.url}/{path.name}")
        assert server.sent < path.stat().st_size / 3
        assert len(server.requests) < 30
    assert sorted(scales) == [i / 2 for i in range(200)]
    assert target[:, 3, 7].tolist() == list(range(16))


def test_fallbacks_in_any_order_get_the_right_tensors(tmp_path):
    state = {f"{kind}{i}": torch.full([3], i + ord(kind)) for kind in "ab" for i in range(20)}
    tensorlift.save(state, path := tmp_path / "m.safetensors")

    def use(order, weights):
        found = dict(weights)
        return [found[name].tolist() for name in order]

    for seed in range(20):
        order = random.Random(seed).sample(sorted(state), 30)
        order[:20] = sorted(order[:20])
        assert traced(functools.partial(use, order), path)[0] == use(order, state.items())


@pytest.mark.slow
def test_memory_beyond_the_destinations_is_bounded(tmp_path):
    one = torch.ones(8192, 8192, dtype=torch.float16)
    tensorlift.save({f"{i}.{kind}": one for i in range(3) for kind in "abc"}, tmp_path)
    code = f"""if True:
        import resource, torch, tensorlift
        targets = torch.ones(6, 8192, 8192, dtype=torch.float16).mul_(2)
        def load(weights):
            for name, tensor in list(weights)[:6]:
                at = 2 * int(name[0]) + (name[2] == "a")
                targets[at].copy_(tensor.t() if name[2] == "a" else tensor)
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        before = peak()
        tensorlift.load_through(load, {str(tmp_path)!r}, only="*.[ab]")
        tensorlift.load_through(lambda w: [x[0, 0].item() for _, x in w], {str(tmp_path)!r})
        print(peak() - before, targets.max().item())
    """
    grown, largest = python(code).stdout.split()
    assert (int(grown) < 512, largest) == (True, "1.0")


@pytest.mark.parametrize("cache", ["keep", "bypass"])
def test_a_large_load_fills_memory_that_was_in_use(tmp_path, cache):
    """Such memory is filled through staging, and with stores of another kind."""
    state = {name: torch.randint(1 << 30, (2001, 5003)) for name in "ab"}
    tensorlift.save(state, tmp_path, durable=False)
    rows, columns = torch.full((2001 * 5003 + 1,), -1)[1:], torch.full((2001, 4000), -1)

    def load(weights):
        weights = dict(weights)
        rows.view(2001, 5003).copy_(weights["a"])
        columns.copy_(weights["b"][:, 3:4003])

    tensorlift.load_through(load, tmp_path, cache=cache)
    assert torch.equal(rows, state["a"].view(-1))
    assert torch.equal(columns, state["b"][:, 3:4003])
    assert torch.is_grad_enabled()


def test_memory_that_numpy_has_too_is_filled_at_once(tmp_path):
    tensorlift.save({"w": torch.ones(4)}, tmp_path)

    def load(weights):
        ((_, tensor),) = weights
        array, own, buffer = torch.zeros(4).numpy().copy(), torch.zeros(4), bytearray(16)
        view = own.numpy()
        for target in torch.from_numpy(array), own, torch.frombuffer(buffer, dtype=torch.float32):
            target.copy_(tensor)
        return array.sum(), view.sum(), buffer[3]

    assert tensorlift.load_through(load, tmp_path) == (4, 4, 0x3F)
