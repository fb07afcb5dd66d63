"""What a restore does to live objects."""

import inspect
import random
import warnings
from collections import deque

import numpy as np
import pytest
import torch
from states import contents, damage, exact
from support import python
from torch import nn
from torch.optim import lr_scheduler, swa_utils

from tensorlift import Checkpoints, DamagedError, PerRank, RNGState, load_state, save_state

OPTIMIZERS = [
    each
    for each in vars(torch.optim).values()
    if inspect.isclass(each) and torch.optim.Optimizer in each.__mro__[1:]
]
SCHEDULERS = {
    "LambdaLR": lambda o: [lambda step: 0.9**step],
    "MultiplicativeLR": lambda o: [lambda step: 0.9],
    "StepLR": lambda o: [2],
    "MultiStepLR": lambda o: [[2, 5]],
    "ExponentialLR": lambda o: [0.9],
    "CosineAnnealingLR": lambda o: [5],
    "CosineAnnealingWarmRestarts": lambda o: [2],
    "CyclicLR": lambda o: [0.01, 0.1, 2],
    "OneCycleLR": lambda o: [0.1, 20],
    "SequentialLR": lambda o: [[lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 2)], [4]],
    "ChainedScheduler": lambda o: [[lr_scheduler.LinearLR(o), lr_scheduler.StepLR(o, 2)]],
    "SWALR": lambda o: [0.05],
}


def train(state, steps):
    model, optimizer = state["model"], state["optimizer"]

    def closure():
        optimizer.zero_grad()
        loss = (model(torch.arange(3)) - 1).square().mean()
        loss.backward()
        return loss

    for _ in range(steps):
        loss = optimizer.step(closure)
        if scheduler := state.get("scheduler"):
            scheduler.step(*[loss.item()] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))


def check_resumes(make, folder):
    first, fresh, used = make(), make(), make()
    train(first, 3)
    train(used, 1)
    plain = {name: each.state_dict() for name, each in first.items()}
    save_state(plain, folder / "state", durable=False)
    assert exact(load_state(folder / "state")) == exact(plain)
    Checkpoints(folder).save(3, first).result()
    train(first, 3)
    for other in fresh, used:
        assert Checkpoints(folder).restore(other) == 3
        train(other, 3)
        assert contents(other) == contents(first)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_every_optimizer_resumes_bit_for_bit(tmp_path, kind, dtype):
    def make():
        model = nn.Embedding(5, 4, sparse=kind is torch.optim.SparseAdam, dtype=dtype)
        options = {"momentum": 0.9} if kind is torch.optim.SGD else {}
        return {"model": model, "optimizer": kind(model.parameters(), lr=0.01, **options)}

    check_resumes(make, tmp_path)


@pytest.mark.parametrize("rate", [float, torch.tensor])
@pytest.mark.parametrize("name", sorted({*lr_scheduler.__all__, "SWALR"} - {"LRScheduler"}))
def test_every_scheduler_resumes_bit_for_bit(tmp_path, name, rate):
    kind = getattr(lr_scheduler, name, swa_utils.SWALR)

    def make():
        model = nn.Embedding(5, 4)
        optimizer = torch.optim.AdamW(model.parameters(), lr=rate(0.1))
        arguments = SCHEDULERS.get(name, lambda o: [])(optimizer)
        scheduler = kind(*[optimizer] * (name != "ChainedScheduler"), *arguments)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    if callable(make()["scheduler"].state_dict().get("anneal_func")):
        pytest.skip("this PyTorch has a function in the state of SWALR")
    if name == "SequentialLR" and rate is not float and torch.__version__ < "2.6":
        pytest.skip("this PyTorch makes one tensor of the first rate and the current one")
    check_resumes(make, tmp_path)


def trained(width=4, **options):
    model = nn.Sequential(nn.Embedding(5, width), nn.BatchNorm1d(width), nn.Linear(width, 5))
    model[2].weight = model[0].weight
    state = {"model": model, "optimizer": torch.optim.AdamW(model.parameters(), **options)}
    train(state, 1)
    return state


def addresses(state):
    moments = (each for own in state["optimizer"].state.values() for each in own.values())
    return [each.data_ptr() for each in (*state["model"].state_dict().values(), *moments)]


def test_tensors_are_filled_where_they_are(tmp_path):
    saved, live = trained(lr=0.5), trained()
    Checkpoints(tmp_path).save(1, saved).result()
    before = addresses(live)
    Checkpoints(tmp_path).restore(live)
    assert (contents(live), addresses(live)) == (contents(saved), before)


def test_a_fresh_optimizer_gets_the_layout_of_its_parameters(tmp_path):
    def make():
        model = nn.Conv2d(3, 3, 2).to(memory_format=torch.channels_last)
        return {"model": model, "optimizer": torch.optim.Adam(model.parameters())}

    saved, live = make(), make()
    saved["model"](torch.ones(1, 3, 2, 2)).sum().backward()
    saved["optimizer"].step()
    Checkpoints(tmp_path).save(1, saved).result()
    Checkpoints(tmp_path).restore(live)
    weight = live["model"].weight
    assert live["optimizer"].state[weight]["exp_avg"].stride() == weight.stride()
    assert contents(live) == contents(saved)


def test_plain_values_are_replaced_and_containers_refilled(tmp_path):
    def make(seed):
        return {
            "epoch": seed,
            "progress": {"seen": {seed}, seed: deque([seed], 3), "losses": [0.5] * seed},
            "pair": (nn.Linear(2, 2), seed),
            "tensor": torch.full([2], seed),
            "array": np.full((3, 2), seed).T,
            "own": PerRank(seed),
            "best": None if seed == 1 else {"weight": torch.ones(2)},
        }

    saved, live = make(2), make(1)
    Checkpoints(tmp_path).save(1, saved | {"unwanted": 1}).result()
    before = dict(live)
    Checkpoints(tmp_path).restore(live)
    assert [key for key in live if live[key] is not before[key]] == ["epoch", "pair", "best"]
    assert live["pair"][0] is before["pair"][0]
    for state in saved, live:
        state["pair"] = state["pair"][0].state_dict(), state["pair"][1]
    assert exact(live) == exact(saved)


def test_ties_may_differ_from_those_that_were_saved(tmp_path):
    model, weight = nn.Linear(2, 2, bias=False), torch.ones(2)
    state = {"best": {"weight": torch.zeros(2, 2)}, "model": model, "a": weight, "b": weight}
    Checkpoints(tmp_path).save(1, state).result()
    other, a, b = nn.Linear(2, 2, bias=False), torch.zeros(2), torch.zeros(2)
    live = {"best": dict(other.state_dict()), "model": other, "a": a, "b": b}
    Checkpoints(tmp_path).restore(live)
    assert contents(live) == contents(state)
    assert a.tolist() == b.tolist() == [1, 1]


class Counting(nn.Identity):
    calls = 0

    def get_extra_state(self):
        return {"calls": self.calls, "history": torch.arange(self.calls)}

    def set_extra_state(self, state):
        self.calls = len(state["history"])


def test_extra_state_lazy_modules_and_wrappers(tmp_path):
    saved, live = (nn.Sequential(Counting(), nn.LazyLinear(2)) for _ in range(2))
    saved(torch.ones(3))
    saved[0].calls = 4
    Checkpoints(tmp_path).save(1, {"model": nn.DataParallel(saved)}).result()
    Checkpoints(tmp_path).restore({"model": torch.compile(live, backend="eager")})
    assert exact(live.state_dict()) == exact(saved.state_dict())


def test_the_generators_go_on_where_they_were(tmp_path):
    own = random.Random(), np.random.default_rng(), np.random.RandomState(), torch.Generator()

    def draw():
        ours = own[0].random(), own[1].random(), own[2].randn(), torch.rand(1, generator=own[3])
        return random.gauss(), np.random.randn(), torch.randn(1), *ours

    draw()
    Checkpoints(tmp_path).save(1, {"rng": RNGState(*own)}).result()
    expected = draw()
    Checkpoints(tmp_path).restore({"rng": RNGState(*own)})
    assert draw() == expected


def with_optimizer(parameters):
    return lambda state: state | {"optimizer": torch.optim.AdamW(parameters(state["model"]))}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state | {"scaler": 1}, "'scaler' is not in the checkpoint"),
        (lambda state: state | {"more": [1, nn.ReLU()]}, "'more.1' is not in the checkpoint"),
        (lambda state: state | {"more": [torch.ones(3)]}, r"'more.0' is torch.float32 \[3\] here"),
        (lambda state: state | {"rng": RNGState(random.Random())}, "1 generators, and 0"),
        (lambda state: trained(6), r"'0.weight' is torch.float32 \[5, 6\] here"),
        (lambda state: state | {"model": state["model"].half()}, "torch.float16"),
        (lambda state: state | {"model": state["model"][:2]}, r"unexpected \['2.weight'"),
        (with_optimizer(lambda model: model[0].parameters()), r"\[1\] parameters here, and \[4\]"),
        (with_optimizer(lambda model: [*model.parameters()][::-1]), r"its parameter is \[5\]"),
    ],
)
def test_a_mismatch_is_an_error_and_changes_nothing(tmp_path, change, message):
    checkpoints = Checkpoints(tmp_path)
    for step in 1, 2:
        checkpoints.save(step, trained() | {"more": [torch.ones(2)], "rng": RNGState()})
    live = change(trained())
    before = exact(live["model"].state_dict())
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeError, match=message):
        checkpoints.restore(live)
    assert exact(live["model"].state_dict()) == before


def test_a_module_on_the_meta_device_is_refused(tmp_path):
    Checkpoints(tmp_path).save(1, {"model": nn.Linear(2, 2)}).result()
    with pytest.raises(RuntimeError, match="to_empty"):
        Checkpoints(tmp_path).restore({"model": nn.Linear(2, 2, device="meta")})


@pytest.mark.parametrize("name", ["model.0.weight", "optimizer.state.1.exp_avg", "__state__"])
def test_damage_spoils_nothing(tmp_path, name):
    Checkpoints(tmp_path).save(1, trained()).result()
    damage(tmp_path / "step-1", name)
    live = trained(lr=0.5)
    before = contents(live)
    with pytest.warns(match=name), pytest.raises(DamagedError, match="every step is damaged"):
        Checkpoints(tmp_path).restore(live)
    assert contents(live) == before


@pytest.mark.slow
def test_a_save_needs_one_snapshot_and_a_restore_none(tmp_path):
    python(
        """
        import re, torch, tensorlift

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10

        model = torch.nn.Embedding(150, 1 << 20, _weight=torch.ones(150, 1 << 20))
        tensorlift.save_state({"model": model.state_dict()}, "warm-up", durable=False)
        start, checkpoints = peak(), tensorlift.Checkpoints("run", keep=1)
        checkpoints.save(1, {"model": model}).result()
        for step in 2, 3:
            checkpoints.save(step, {"model": model})
        assert 500 < peak() - start < 600 + 256
        model.weight.data.zero_()
        start = peak()
        assert checkpoints.restore({"model": model}) == 3
        assert peak() - start < 256
        assert model.weight.min() == 1
        """,
        cwd=tmp_path,
    )


class Best:
    """Its loader clears its tensors before it looks at the new ones."""

    def __init__(self, tensors):
        self.tensors = tensors

    def state_dict(self):
        return self.tensors

    def load_state_dict(self, state):
        self.tensors = {name: each.clone() for name, each in self.tensors.items()}
        for name, tensor in self.tensors.items():
            tensor.zero_().add_(state[name])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("size", [3, 17 << 20])
def test_an_object_that_starts_with_the_modules_memory_gets_its_own_values(tmp_path, order, size):
    model, checkpoints = nn.Embedding(size, 1), Checkpoints(tmp_path)
    model.weight.data.fill_(3)
    checkpoints.save(1, {"model": model, "best": Best({"weight": torch.full([size, 1], 7.0)})})
    best = Best(model.state_dict())
    checkpoints.restore(dict([("model", model), ("best", best)][::order]))
    assert (best.tensors["weight"] == 7).all()
    assert (model.weight == 3).all()


def test_a_small_object_is_changed_by_its_loader_alone(tmp_path):
    data, checkpoints = torch.zeros(9), Checkpoints(tmp_path)
    checkpoints.save(1, {"best": Best({"rows": torch.ones(3)})})
    checkpoints.restore({"best": (best := Best({"rows": data[:3]}))})
    assert (best.tensors["rows"].tolist(), data.any()) == ([1, 1, 1], False)


def test_what_is_one_here_and_two_in_the_step(tmp_path):
    model, checkpoints = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), Checkpoints(tmp_path)
    checkpoints.save(1, {"model": model, "history": [[1], [2]]})
    model[1].weight = model[0].weight
    state = {"model": model, "history": [[]] * 2}
    with pytest.warns(match=r"'model.0.weight' and 'model.1.weight' are tied here"):
        checkpoints.restore(state)
    assert state["history"] == [[1], [2]]


def test_a_parameter_and_an_optimizer_take_only_their_like(tmp_path):
    parameter, checkpoints = nn.Parameter(torch.ones(2)), Checkpoints(tmp_path)
    checkpoints.save(1, {"scale": 0.5, "optimizer": torch.optim.SGD([parameter])})
    for state, message in [
        ({"scale": parameter}, "'scale' is a parameter here"),
        ({"optimizer": torch.optim.AdamW([parameter])}, "has no 'betas'.* not the state of AdamW"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            checkpoints.restore(state)


def test_a_step_that_has_lost_its_structure_is_passed_over(tmp_path):
    state, checkpoints = {"rng": RNGState(None)}, Checkpoints(tmp_path)
    for step in 1, 2:
        checkpoints.save(step, state).result()
    (file,) = (tmp_path / "step-2").iterdir()
    file.write_bytes(file.read_bytes().replace(b'"__state__"', b'"__stave__"'))
    with pytest.warns(match="step 2 is damaged"):
        assert checkpoints.restore(state) == 1
