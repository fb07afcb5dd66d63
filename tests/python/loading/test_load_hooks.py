"""`load_into` beside `load_state_dict`, on modules that have loading code of their own."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch
from support import python
from torch import nn
from torch.ao import quantization
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tensorlift

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def linear(**tensors):
    return {"weight": torch.arange(6.0).view(2, 3), "bias": torch.tensor([7.0, 8.0])} | tensors


def hooked(before=None, after=None):
    def make():
        module = nn.Linear(3, 2)
        if before:
            module.register_load_state_dict_pre_hook(lambda own, state, *_: before(own, state))
        if after:
            module.register_load_state_dict_post_hook(after)
        return module

    return make


def transpose(module, state):
    state["weight"] = state["weight"].T


def scale_in_place(module, state):
    state["weight"].mul_(state.pop("factor"))


def grow(module, state):
    module.bias = nn.Parameter(torch.empty_like(state["bias"]))


def adopt(module, state):
    module.bias = nn.Parameter(state["bias"])
    module.weight.data = state["weight"]
    module.register_buffer("kept", state.pop("other").detach(), persistent=False)


def cut_to_length(module, state):
    state["bias"] = torch.arange(9.0)[: state.pop("length")] + module.bias.new_zeros(state.pop("n"))


def dequantise(module, state):
    state["weight"] = torch.empty(2, 3).copy_(state["weight"]) * state.pop("scale")


def forgive(module, names):
    names.missing_keys.clear()
    names.unexpected_keys.clear()


def normalise(module, names):
    module.weight.data /= module.weight.sum()
    module.register_buffer("total", torch.tensor(module.bias.tolist()).sum())


def pickle_bias(module, names):
    module.register_buffer("copy", pickle.loads(pickle.dumps(module.bias.data)))


class Cached(nn.Linear):
    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.register_buffer("doubled", self.weight.detach() * 2, persistent=False)


class Fused(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Linear(3, 1, bias=False) for _ in range(3))

    def _load_from_state_dict(self, state, prefix, *rest):
        state["q.weight"], state["k.weight"] = state.pop("qk").chunk(2)
        super()._load_from_state_dict(state, prefix, *rest)


class Twins(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(3, 2), nn.Linear(3, 2))

    def load_state_dict(self, state, strict=True):
        super().load_state_dict({f"{i}.{k}": v for i in "01" for k, v in state.items()}, strict)


class ByHand(nn.Linear):
    def _load_from_state_dict(self, state, *rest):
        self.weight.data.copy_(state["weight"])
        self.bias.data[:] = state["bias"]


class Extra(nn.Linear):
    def get_extra_state(self):
        return {"not": "a tensor"}

    def set_extra_state(self, state):
        self.register_buffer("extra", state, persistent=False)


def old_state(norm):
    module = norm(nn.Linear(3, 2))
    module(torch.ones(3))
    return module.state_dict()


def old_spectral_norm():
    state = old_state(nn.utils.spectral_norm)
    del state["weight_v"]
    return state | {"weight": state["weight_orig"] / 2}


def fake_quantised():
    module = nn.Sequential(quantization.QuantStub(), nn.Linear(3, 2))
    module.qconfig = quantization.get_default_qat_qconfig("fbgemm")
    return quantization.prepare_qat(module)


def calibrated():
    module = fake_quantised()
    module(torch.randn(5, 3))
    return module.state_dict()


def without(state, *names):
    return {name: tensor for name, tensor in state.items() if name not in names}


CASES = {
    "weight_norm": (
        lambda: nn.utils.parametrizations.weight_norm(nn.Linear(3, 2)),
        lambda: old_state(nn.utils.weight_norm),
    ),
    "spectral_norm": (lambda: nn.utils.spectral_norm(nn.Linear(3, 2)), old_spectral_norm),
    "batch norm": (
        lambda: nn.BatchNorm1d(2),
        lambda: dict.fromkeys(["weight", "bias", "running_mean", "running_var"], torch.rand(2)),
    ),
    "one element for a scalar": (
        lambda: nn.BatchNorm1d(2),
        lambda: nn.BatchNorm1d(2).state_dict() | {"num_batches_tracked": torch.tensor([5])},
    ),
    "lazy": (lambda: nn.LazyLinear(2), linear),
    "lazy buffers": (nn.LazyBatchNorm1d, lambda: nn.BatchNorm1d(2).state_dict()),
    "checkpoint wrapper": (lambda: checkpoint_wrapper(nn.Linear(3, 2)), linear),
    "transposed": (hooked(transpose), lambda: linear(weight=torch.rand(3, 2))),
    "changed in place": (hooked(scale_in_place), lambda: linear(factor=torch.tensor(3))),
    "resized": (hooked(grow), lambda: linear(bias=torch.rand(5))),
    "adopted": (hooked(adopt), lambda: linear(other=torch.rand(4))),
    "lengths": (hooked(cut_to_length), lambda: linear(length=torch.tensor(2), n=torch.tensor(2))),
    "dequantised": (
        hooked(dequantise),
        lambda: linear(weight=torch.ones(2, 3, dtype=torch.int8), scale=torch.tensor(0.5)),
    ),
    "forgiven": (hooked(after=forgive), lambda: without(linear(other=torch.ones(1)), "bias")),
    "post hook": (hooked(after=normalise), linear),
    "pickled": (hooked(after=pickle_bias), linear),
    "cache": (lambda: Cached(3, 2), linear),
    "fused": (Fused, lambda: {"qk": torch.rand(2, 3), "v.weight": torch.rand(1, 3)}),
    "one tensor for two": (Twins, linear),
    "by hand": (lambda: ByHand(3, 2), linear),
    "extra state": (lambda: Extra(3, 2), lambda: linear(_extra_state=torch.rand(3))),
    "fake quantisation": (fake_quantised, calibrated),
    "quantiser": (
        lambda: torch.ao.nn.quantized.Quantize(1.0, 0, torch.quint8),
        lambda: {"scale": torch.tensor([0.5]), "zero_point": torch.tensor([3])},
    ),
}


def contents(module):
    tensors = dict([*module.named_parameters(), *module.named_buffers()])
    return {
        name: (type(each), None if nn.parameter.is_lazy(each) else each.tolist())
        for name, each in tensors.items()
    }


def seeded(make):
    torch.manual_seed(0)
    return make()


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_result_is_that_of_load_state_dict(tmp_path, case, atomic):
    make, make_state = CASES[case]
    tensorlift.save(make_state(), tmp_path / "m", durable=False)
    ours, theirs = seeded(make), seeded(make)
    theirs.load_state_dict(tensorlift.load(tmp_path / "m"))
    assert tensorlift.load_into(ours, tmp_path / "m", atomic=atomic) == ([], [])
    assert contents(ours) == contents(theirs)


@pytest.mark.parametrize("case", CASES)
def test_a_refusal_undoes_what_the_loading_code_did(tmp_path, case):
    make, make_state = CASES[case]
    tensorlift.save(make_state(), tmp_path / "m", durable=False)
    module = seeded(make)
    before = contents(module)
    module.register_load_state_dict_post_hook(lambda _, names: names.missing_keys.append("more"))
    with pytest.raises(RuntimeError, match=r"missing \['more'\]"):
        tensorlift.load_into(module, tmp_path / "m")
    assert contents(module) == before


@pytest.mark.parametrize("case", ["weight_norm", "transposed", "cache", "fused", "post hook"])
def test_loading_code_fills_the_meta_device(tmp_path, case):
    make, make_state = CASES[case]
    tensorlift.save(make_state(), tmp_path / "m", durable=False)
    ours, theirs = make().to("meta"), make()
    theirs.load_state_dict(tensorlift.load(tmp_path / "m"))
    with warnings.catch_warnings(action="error"):
        tensorlift.load_into(ours, tmp_path / "m")
    assert contents(ours) == contents(theirs)


def test_a_post_hook_may_tie_parameters_on_the_meta_device(tmp_path):
    module = nn.Sequential(*Twins()).to("meta")
    module.register_load_state_dict_post_hook(lambda own, _: setattr(own[1], "bias", own[0].bias))
    tensorlift.save(Twins().state_dict(), tmp_path / "m")
    tensorlift.load_into(module, tmp_path / "m")
    assert module[1].bias is module[0].bias
    assert not module[0].bias.is_meta


def test_each_hook_runs_once_and_in_pytorchs_order(tmp_path):
    module, calls = nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2)), []
    for name, child in module.named_modules():
        child.register_load_state_dict_pre_hook(lambda *_, name=name: calls.append(f"<{name}"))
        child.register_load_state_dict_post_hook(lambda *_, name=name: calls.append(f"{name}>"))
    tensorlift.save(module.state_dict(), tmp_path / "m")
    tensorlift.load_into(module, tmp_path / "m")
    assert calls == ["<", "<0", "0>", "<1", "1>", ">"]


def test_hooks_of_state_dict_may_rename_and_omit_with_no_load_hook(tmp_path):
    def rewrite(module, state, *_):
        state["w"] = state.pop("weight")
        del state["bias"]

    module = nn.Linear(3, 2)
    module.register_state_dict_post_hook(rewrite)
    tensorlift.save({"w": torch.ones(2, 3)}, tmp_path / "m")
    assert tensorlift.load_into(module, tmp_path / "m") == ([], [])
    assert module.weight.sum() == 6


def test_parameters_may_be_swapped_on_conversion(tmp_path):
    tensorlift.save(linear(), tmp_path / "m")
    module = Cached(3, 2)
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        tensorlift.load_into(module, tmp_path / "m")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert (module.doubled.sum(), module.bias.sum()) == (30, 15)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_layer_that_no_file_can_hold_leaves_the_others_to_be_loaded(tmp_path):
    module = nn.Sequential(nn.Linear(3, 2), torch.ao.nn.quantized.Linear(3, 2))
    tensorlift.save({f"0.{name}": each for name, each in linear().items()}, tmp_path / "m")
    with pytest.raises(RuntimeError, match=r"missing \['1.scale', "):
        tensorlift.load_into(module, tmp_path / "m")
    with pytest.warns(UserWarning, match=r"needs the missing '1\.scale'"):
        tensorlift.load_into(module, tmp_path / "m", strict=False, atomic=True)
    assert module[0].weight.sum() == 15


class Packed(torch.Tensor):
    """A weight as torchao has them: it wraps its codes, and may refuse to be copied into."""

    @staticmethod
    def __new__(cls, codes, quantises):
        return cls._make_wrapper_subclass(cls, codes.shape)

    def __init__(self, codes, quantises):
        self.codes, self.quantises = codes, quantises

    def __tensor_flatten__(self):
        return ["codes"], None

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments, options=None):
        own = arguments[0]
        if operator is torch.ops.aten.copy_.default and own.quantises:
            own.codes.copy_(arguments[1] * 2)
        elif operator is not torch.ops.aten.detach.default:
            raise NotImplementedError(operator)
        return Packed(own.codes, own.quantises)


@pytest.mark.parametrize("quantises", [False, True])
def test_a_tensor_subclass_decides_what_is_copied_into_it(tmp_path, quantises):
    module = nn.Module()
    module.register_buffer("a", torch.zeros(2))
    for name in "bc":
        module.register_buffer(name, Packed(torch.zeros(2, dtype=torch.int8), quantises))
    tensorlift.save(dict.fromkeys("abc", torch.ones(2)), tmp_path / "m")
    with nullcontext() if quantises else pytest.raises(RuntimeError, match=r'/m: .*named "b"'):
        tensorlift.load_into(module, tmp_path / "m")
    sums = [each.sum() for each in (module.a, module.b.codes, module.c.codes)]
    assert sums == ([2, 4, 4] if quantises else [0, 0, 0])


def test_many_wrong_shapes_make_a_short_message(tmp_path):
    def norms(size):
        return nn.Sequential(*(nn.BatchNorm1d(size) for _ in range(50)))

    tensorlift.save(norms(2).state_dict(), tmp_path / "m")
    words = r"/m: tensor '0.weight' is \[2\] in the model, and \[3\] here; .*and 192 more$"
    with pytest.raises(tensorlift.SafetensorError, match=words):
        tensorlift.load_into(norms(3), tmp_path / "m", strict=False)


def test_what_a_hook_reads_is_verified_even_if_it_hides_the_error(tmp_path):
    def peek(module, state):
        with pytest.raises(tensorlift.SafetensorError):
            state.pop("z").sum()

    tensorlift.save(linear(z=torch.ones(2)), path := tmp_path / "m", checksum=True)
    path.write_bytes(path.read_bytes()[:-1] + b"\x55")
    module = hooked(peek)()
    before = copy.deepcopy(module)
    with pytest.raises(tensorlift.SafetensorError, match=r"z.*checksum"):
        tensorlift.load_into(module, path, verify=True)
    assert contents(module) == contents(before)


def test_a_hook_may_use_its_tensors_where_pytorch_does_not_show_it(tmp_path):
    def double_on_a_thread(_, state, *rest):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: state["weight"].mul_(2)).result()

    module = torch.nn.Linear(300, 300, bias=False)
    module.register_load_state_dict_pre_hook(double_on_a_thread)
    tensorlift.save({"weight": torch.ones(300, 300)}, tmp_path / "m")
    tensorlift.load_into(module, tmp_path / "m")
    assert module.weight.eq(2).all()
    assert tensorlift.load(tmp_path / "m")["weight"].eq(1).all()


def test_what_loading_code_keeps_no_longer_depends_on_the_file(tmp_path):
    script = """
        import os, tensorlift, torch

        class Keeping(torch.nn.Linear):
            def get_extra_state(self):
                return torch.zeros(1)

            def set_extra_state(self, state):
                self.extra = state

            def load_state_dict(self, state, strict=True):
                self.array = state.pop("array").numpy()
                self.doubled = state.pop("doubled").mul_(2)[1:]
                return super().load_state_dict(state, strict, assign=True)

        state = {name: torch.rand(3001) for name in ("array", "doubled", "_extra_state")}
        state |= torch.nn.Linear(100, 100).state_dict()
        tensorlift.save(state, "m/", max_shard_size=30000, durable=False)
        module = Keeping(100, 100, device="meta")
        tensorlift.load_into(module, "m")
        for shard in os.scandir("m"):
            os.truncate(shard, 0)
        kept = {"array": torch.from_numpy(module.array), "doubled": module.doubled / 2}
        kept |= {"_extra_state": module.extra, **dict(module.named_parameters())}
        torch.testing.assert_close(kept, state | {"doubled": state["doubled"][1:]}, rtol=0, atol=0)
        assert os.getcwd() + "/m/" not in open("/proc/self/maps").read()
    """
    python(script, cwd=tmp_path)


@pytest.mark.parametrize("newer", [linear(bias=torch.zeros(2)), {"a": torch.ones(1)}])
def test_loading_code_sees_the_version_that_was_opened(tmp_path, newer):
    def look_on_a_thread(_, state):
        with ThreadPoolExecutor(1) as pool:
            seen.extend(pool.submit(state["bias"].tolist).result())

    tensorlift.save(linear(), path := tmp_path / "m")
    module, seen = hooked(look_on_a_thread)(), []
    # This runs after the model is opened, and before the loading code.
    module.register_state_dict_pre_hook(lambda *_: tensorlift.save(newer, path))
    tensorlift.load_into(module, path)
    assert seen == module.bias.tolist() == [7, 8]


class Silent(nn.Linear):
    """Its override neither calls PyTorch's nor says what it missed."""

    def load_state_dict(self, state, strict=True):
        for name, parameter in self.named_parameters():
            if (value := state.get(name, state.get(f"old.{name}"))) is not None:
                parameter.data.copy_(value)
        if "new.bias" in state:
            self.bias = nn.Parameter(state["new.bias"])


def test_an_override_that_reports_nothing_is_checked_by_name(tmp_path):
    tensorlift.save(without(linear(other=torch.ones(1)), "bias"), tmp_path / "m")
    module = Silent(3, 2)
    before = contents(module)
    with pytest.raises(RuntimeError, match=r"missing \['bias'\], unexpected \['other'\]"):
        tensorlift.load_into(module, tmp_path / "m")
    assert contents(module) == before
    assert tensorlift.load_into(module, tmp_path / "m", strict=False) == (["bias"], ["other"])
    assert module.weight.sum() == 15


@pytest.mark.parametrize("name", ["bias", "old.bias", "new.bias"])
def test_an_override_that_reports_nothing_may_rename(tmp_path, name):
    tensorlift.save(without(linear(), "bias") | {name: torch.ones(2)}, tmp_path / "m")
    module = Silent(3, 2)
    assert tensorlift.load_into(module, tmp_path / "m") == ([], [])
    assert module.bias.tolist() == [1, 1]


def test_a_kept_tensor_keeps_what_another_thread_wrote_to_it(tmp_path):
    def keep(own, state):
        own.kept = state.pop("other")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: own.kept.mul_(2)).result()

    tensorlift.save(linear(other=torch.ones(2)), tmp_path / "m")
    tensorlift.load_into(module := hooked(keep)(), tmp_path / "m")
    assert module.kept.tolist() == [2, 2]


@pytest.mark.parametrize(
    "write",
    [
        lambda own, value: own.weight.data.copy_(value),
        lambda own, value: own.weight.data.copy_(value + 0),
        lambda own, value: own.weight.data.copy_(value[1]),
        lambda own, value: own.weight.data[1].copy_(value[1]),
        lambda own, value: own.weight.data.__setitem__(1, value[1]),
    ],
    ids=["as stored", "computed", "broadcast", "into a row", "by index"],
)
def test_a_write_to_a_parameter_warns_of_an_overflow(tmp_path, write):
    tensorlift.save({"weight": linear()["weight"] * 1e6}, tmp_path / "m")
    module = hooked(lambda own, state: write(own, state.pop("weight")))().half()
    with pytest.warns(UserWarning, match='infinite.* in "weight"'):
        tensorlift.load_into(module, tmp_path / "m", strict=False)
    assert module.weight[1].isinf().all()


def test_a_copy_into_a_tensor_that_a_hook_made_warns_of_an_overflow(tmp_path):
    def resize(own, state):
        own.bias = nn.Parameter(torch.empty(5, dtype=torch.float16))
        state["bias"] = state["bias"] + 0

    tensorlift.save(linear(bias=torch.full([5], 1e6)), tmp_path / "m")
    with pytest.warns(UserWarning, match='infinite: 5 in "bias"'):
        tensorlift.load_into(hooked(resize)(), tmp_path / "m")


def test_a_hook_sees_loaded_values_in_an_array_only_if_it_makes_that_itself(tmp_path):
    def look(own, names):
        seen.extend([earlier.tolist(), own.bias.detach().numpy().tolist()])

    tensorlift.save(linear(), tmp_path / "m")
    module, seen = hooked(after=look)(), []
    earlier = module.bias.detach().zero_().numpy()
    tensorlift.load_into(module, tmp_path / "m")
    assert seen == [[0, 0], [7, 8]]
    assert earlier.tolist() == [7, 8]


def test_loading_code_runs_in_inference_mode(tmp_path):
    tensorlift.save(linear(other=torch.ones(4)), tmp_path / "m")
    with torch.inference_mode():
        tensorlift.load_into(module := hooked(adopt)(), tmp_path / "m")
    assert (module.weight.sum(), module.kept.sum()) == (15, 4)


def test_a_warning_that_is_an_error_keeps_its_class_through_loading_code(tmp_path):
    tensorlift.save(linear(weight=torch.full((3, 2), 1e6)), tmp_path / "m")
    module = hooked(transpose)().half()
    before = contents(module)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="infinite"):
        tensorlift.load_into(module, tmp_path / "m")
    assert contents(module) == before
