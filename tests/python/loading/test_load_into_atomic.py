"""With `atomic=True`, a failure leaves the module as it was."""

import os
import signal

import pytest
import torch
from torch import nn

import tensorlift


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Linear(300, 400), nn.BatchNorm1d(4)
        self.turned = nn.Parameter(torch.randn(3, 5).t())
        self.unmade = nn.Linear(2, 2, device="meta")
        self.lazy = nn.LazyLinear(2)
        self.options = {"steps": [0]}

    def get_extra_state(self):
        return torch.tensor(self.options["steps"])

    def set_extra_state(self, state):
        self.options["steps"][:] = state.tolist()


def plain():
    layers = nn.Linear(300, 400), nn.Linear(2, 2, device="meta"), nn.Linear(4, 4).half()
    return nn.Sequential(*layers)


def views():
    flat = torch.randn(10)
    return {"a": flat[:6], "b": flat[4:], "c": torch.randn(3, 2).T}


def tensors_of(module):
    return module if isinstance(module, dict) else module.state_dict(keep_vars=True)


def portrait(module):
    def describe(name, tensor):
        if tensor.is_meta or nn.parameter.is_lazy(tensor):
            return id(tensor), type(tensor)
        place = None if name == "_extra_state" else (id(tensor), tensor.data_ptr())
        return place, tensor.tolist()

    return {name: describe(name, tensor) for name, tensor in tensors_of(module).items()}


@pytest.fixture(params=[Net, plain, views])
def case(request, tmp_path):
    module, state = request.param(), {}
    for name, tensor in tensors_of(module).items():
        shape = [2, 2][: 1 + name.endswith("weight")] if "lazy" in name else tensor.shape
        state[name] = torch.full(shape, 3, dtype=tensor.dtype)
    tensorlift.save(state, tmp_path / "m", checksum=True, durable=False)
    return module, tmp_path / "m"


def test_a_success_loads_everything(case):
    assert tensorlift.load_into(*case, atomic=True, verify=True) == ([], [])
    assert all(tensor.eq(3).all() for tensor in tensors_of(case[0]).values())


def test_damage_is_undone(case):
    module, path = case
    before = portrait(module)
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    with pytest.raises(tensorlift.SafetensorError, match="checksum"):
        tensorlift.load_into(module, path, atomic=True, verify=True)
    assert portrait(module) == before


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_a_failure_at_any_report_of_progress_is_undone(case, kind):
    def progress(done, total):
        calls.append(done)
        if len(calls) > allowed:
            if kind is KeyboardInterrupt:
                os.kill(os.getpid(), signal.SIGINT)
            raise kind

    before, allowed = portrait(case[0]), 0
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        while True:
            calls = []
            try:
                tensorlift.load_into(*case, atomic=True, progress=progress)
                break
            except kind:
                assert portrait(case[0]) == before
            allowed += 1
    finally:
        signal.signal(signal.SIGINT, handler)
    assert allowed > 1


def test_a_hook_that_writes_and_raises_is_undone(tmp_path):
    def fail(module, names):
        module[0].weight.data.zero_()
        module.note = "changed"
        raise ZeroDivisionError

    tensorlift.save({"0.weight": torch.ones(400, 300), "0.bias": torch.ones(400)}, tmp_path / "m")
    module = plain()
    module.register_load_state_dict_post_hook(fail)
    before = portrait(module)
    with pytest.raises(ZeroDivisionError):
        tensorlift.load_into(module, tmp_path / "m", strict=False, atomic=True)
    assert (portrait(module), hasattr(module, "note")) == (before, False)


@pytest.mark.filterwarnings("error")
def test_autograd_notices_only_a_load_that_succeeded(tmp_path):
    module = nn.Linear(2, 2)
    tensorlift.save(nn.Linear(2, 2).state_dict(), tmp_path / "m")
    loss = module(torch.ones(2, requires_grad=True)).sum()
    with pytest.raises(UserWarning, match="no checksums"):
        tensorlift.load_into(module, tmp_path / "m", atomic=True, verify=True)
    loss.backward(retain_graph=True)
    tensorlift.load_into(module, tmp_path / "m", atomic=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
