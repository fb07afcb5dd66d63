import re
import warnings

import numpy as np
import pytest
import torch
from support import python

import tensorlift


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(400, 300)
        self.norm = torch.nn.BatchNorm1d(300)
        self.head = torch.nn.Linear(300, 400)
        self.head.weight = self.embed.weight
        self.turned = torch.nn.Parameter(torch.randn(3, 5).t())
        self.register_buffer("scratch", torch.zeros(2), persistent=False)


@pytest.fixture
def saved(tmp_path):
    state = Net().state_dict()
    state["norm.num_batches_tracked"] += 5
    tensorlift.save({name: state[name] for name in state if name != "embed.weight"}, tmp_path / "m")
    return tmp_path / "m", state


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_keep_their_memory_and_their_ties(saved, dtype):
    path, state = saved
    net = Net().to(dtype)
    addresses = {name: tensor.data_ptr() for name, tensor in net.state_dict().items()}
    assert tensorlift.load_into(net, path) == ([], [])
    for name, tensor in net.state_dict().items():
        assert tensor.data_ptr() == addresses[name]
        assert torch.equal(tensor, state[name].to(tensor.dtype))


def test_a_module_on_the_meta_device_gets_memory_and_stays_tied(saved):
    path, state = saved
    with torch.device("meta"):
        net = Net()
    net.turned.requires_grad = False
    tensorlift.load_into(net, path)
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert net.head.weight is net.embed.weight
    assert (net.head.weight.requires_grad, net.turned.requires_grad) == (True, False)


def test_names_and_shapes_are_checked_before_anything_is_written(saved):
    path, state = saved
    net = Net()
    net.extra = torch.nn.Parameter(torch.ones(1))
    del net.turned
    with pytest.raises(RuntimeError, match=r"missing \['extra'\], unexpected \['turned'\]"):
        tensorlift.load_into(net, path)
    net.turned = torch.nn.Parameter(torch.ones(3, 5))
    with pytest.raises(RuntimeError, match=r"'turned' is \[5, 3\] in the model, and \[3, 5\] here"):
        tensorlift.load_into(net, path, strict=False)
    assert not torch.equal(net.head.bias, state["head.bias"])
    del net.turned
    assert tensorlift.load_into(net, path, strict=False) == (["extra"], ["turned"])
    assert torch.equal(net.head.bias, state["head.bias"])


def test_a_mapping_takes_slices_and_overlapping_views(tmp_path):
    tensorlift.save({"a": np.arange(12.0).reshape(2, 6), "b": np.array([7, 8])}, tmp_path / "m")
    flat = torch.zeros(5, dtype=torch.float64)
    tensorlift.load_into({"a": flat[:4], "b": flat[3:]}, tmp_path / "m", slices={"a": np.s_[1, 2:]})
    assert flat.tolist() == [8, 9, 10, 7, 8]


def test_what_hooks_put_in_the_state_dict_goes_back_through_them(tmp_path):
    class Counted(torch.nn.Linear):
        count = 0

        def get_extra_state(self):
            return torch.tensor(self.count)

        def set_extra_state(self, state):
            self.count = int(state)

    source, target = Counted(2, 2), Counted(2, 2)
    source.count = 9
    tensorlift.save(source.state_dict(), tmp_path / "m")
    tensorlift.load_into(target, tmp_path / "m")
    assert target.count == 9
    assert torch.equal(target.weight, source.weight)


def test_a_hook_that_makes_copies_cannot_hide_that_nothing_was_loaded(tmp_path):
    def copy_as(name):
        return lambda _, state, *__: state.update({name: state.pop("weight").clone()})

    tensorlift.save({"weight": torch.ones(2, 2), "w": torch.ones(2, 2)}, tmp_path / "m")
    renamed = torch.nn.Linear(2, 2, bias=False)
    renamed.register_state_dict_post_hook(copy_as("w"))
    assert tensorlift.load_into(renamed, tmp_path / "m", strict=False) == ([], ["w"])
    on_meta = torch.nn.Linear(2, 2, bias=False, device="meta")
    on_meta.register_state_dict_post_hook(copy_as("weight"))
    tensorlift.load_into(on_meta, tmp_path / "m", strict=False)
    assert on_meta.weight.sum() == 4


def test_autograd_notices_that_a_weight_changed(saved):
    net = Net()
    loss = net.head(torch.ones(1, 300, requires_grad=True)).sum()
    tensorlift.load_into(net, saved[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_scalar_takes_a_tensor_of_one_element(tmp_path):
    tensorlift.save({"a": torch.tensor([3.0]), "b": torch.tensor([4])}, tmp_path / "m")
    targets = {"a": torch.tensor(0.0), "b": torch.tensor(0.0)}
    tensorlift.load_into(targets, tmp_path / "m")
    assert (targets["a"].tolist(), targets["b"].tolist()) == (3, 4)


def typed(values, name):
    if not hasattr(torch, name):
        pytest.skip(f"this PyTorch has no {name}")
    dtype = getattr(torch, name)
    if name.startswith("float4"):
        return torch.tensor(values, dtype=torch.uint8).view(dtype)
    return torch.tensor(values).to(dtype)


def holder(tensors, has_hook):
    module = torch.nn.Module()
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor)
    if has_hook:
        module.register_load_state_dict_pre_hook(lambda *_: None)
    return module


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize(
    ("values", "stored", "own"),
    [
        ([1, 2], "float8_e8m0fnu", "uint8"),
        ([1, 2], "uint8", "float8_e8m0fnu"),
        ([1, 2], "float8_e4m3fn", "int8"),
        ([1, 9], "int32", "float8_e5m2"),
        ([1, 2], "float4_e2m1fn_x2", "uint8"),
        ([1, 2], "uint8", "float4_e2m1fn_x2"),
        ([1, 2], "float4_e2m1fn_x2", "float32"),
        ([1, 2**31], "float32", "int32"),
        ([1, 2.5], "float32", "int64"),
        ([1, -1], "bfloat16", "uint8"),
        ([1, torch.nan], "float32", "int32"),
        ([1, 2j], "complex64", "float32"),
        ([1, 0.5], "complex64", "int32"),
        ([1, 300], "int32", "uint8"),
        ([1, 200], "uint8", "int8"),
        ([1, 0.5], "float32", "bool"),
        ([1, 3], "float32", "float8_e8m0fnu"),
        ([1, 448], "float8_e4m3fn", "float8_e4m3fnuz"),
    ],
)
def test_codes_are_not_converted_by_value(tmp_path, values, stored, own, has_hook):
    tensorlift.save({"a": torch.ones(9), "codes": typed(values, stored)}, tmp_path / "m")
    module = holder({"a": torch.zeros(9), "codes": typed([4, 4], own)}, has_hook)
    with pytest.raises(tensorlift.SafetensorError, match=r"/m: tensor 'codes' .* not converted"):
        tensorlift.load_into(module, tmp_path / "m", strict=False)
    assert not module.a.any()
    assert torch.equal(module.codes.view(torch.uint8), typed([4, 4], own).view(torch.uint8))


@pytest.mark.parametrize(
    ("stored", "own"),
    [
        ("int32", "int64"),
        ("int64", "int32"),
        ("uint8", "int64"),
        ("int64", "float32"),
        ("bool", "float16"),
        ("bool", "uint8"),
        ("uint8", "bool"),
        ("float32", "bool"),
        ("float8_e4m3fn", "bfloat16"),
        ("float32", "float8_e4m3fn"),
        ("float32", "complex64"),
        ("complex64", "float32"),
        ("float32", "int32"),
        ("float32", "uint8"),
        ("bfloat16", "int8"),
        ("int32", "float8_e5m2"),
        ("float8_e4m3fn", "int64"),
    ],
)
def test_harmless_conversions_are_made(tmp_path, stored, own):
    tensorlift.save({"a": typed([1, 0], stored)}, tmp_path / "m")
    target = typed([0, 1], own)
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", "Casting complex values to real")
        tensorlift.load_into({"a": target}, tmp_path / "m")
    assert target.tolist() == [1, 0]


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("stored", ["uint8", "int8"])
def test_bytes_with_no_scale_become_floats_with_a_warning(tmp_path, stored, has_hook):
    tensorlift.save({"mask": typed([1, 100], stored)}, tmp_path / "m")
    module = holder({"mask": torch.zeros(2)}, has_hook)
    with pytest.warns(UserWarning, match="'mask' .* converted by value"):
        tensorlift.load_into(module, tmp_path / "m")
    assert module.mask.tolist() == [1, 100]


@pytest.mark.parametrize(
    ("name", "stored", "beside"),
    [
        ("weight", "int8", "weight_scale"),
        ("weight", "uint8", "weight.absmax"),
        ("qweight", "int32", "scales"),
        ("scales", "uint8", "blocks"),
    ],
)
def test_integer_codes_of_a_known_layout_do_not_become_floats(tmp_path, name, stored, beside):
    tensorlift.save({name: typed([1, 2], stored), beside: typed([1], "uint8")}, tmp_path / "m")
    with pytest.raises(tensorlift.SafetensorError, match="codes of a quantised weight"):
        tensorlift.load_into({name: torch.zeros(2)}, tmp_path / "m", strict=False)
    target = torch.zeros(2, dtype=torch.int64)
    tensorlift.load_into({name: target}, tmp_path / "m", strict=False)
    assert target.tolist() == [1, 2]


def double(module, state, *_):
    state.update({name: tensor * 2 for name, tensor in state.items()})


@pytest.mark.parametrize("hook", [None, lambda *_: None, double], ids=["plain", "hook", "computed"])
@pytest.mark.parametrize("kind", ["contiguous", "strided", "meta"])
@pytest.mark.parametrize(
    ("name", "values", "own", "words"),
    [
        ("w", [1e6, -1e6, torch.inf], "float16", '2 finite values infinite.*2 in "w"'),
        ("w", [10**6, 1, 2], "float16", '1 finite value infinite.*1 in "w"'),
        ("w", [1e6, -1e3, 200], "float8_e4m3fn", '2 finite values .*2 in "w"'),
        ("w", [1e6, 1, torch.nan], "float8_e5m2", '1 finite value infinite.*1 in "w"'),
        ("w_scale", [1e-12, 0, 1], "float16", '1 scale zero: 1 in "w_scale"'),
        ("w_scale", [1e-5, 0, 1], "float8_e4m3fn", '1 scale zero: 1 in "w_scale"'),
        ("w", [1e-12, torch.inf, torch.nan], "float16", None),
        ("w", [1e-12, 224, -224], "float8_e4m3fn", None),
    ],
)
def test_a_cast_warns_of_what_it_loses_wherever_it_is_made(
    tmp_path, name, values, own, words, kind, hook
):
    tensorlift.save({name: torch.tensor(values)}, tmp_path / "m", durable=False)
    target = typed([0] * 6, own)[slice(None, None, 2) if kind == "strided" else slice(3)]
    module = holder({name: target.to("meta" if kind == "meta" else "cpu")}, False)
    if hook:
        module.register_load_state_dict_pre_hook(hook)
    with warnings.catch_warnings(record=True, action="always") as caught:
        tensorlift.load_into(module, tmp_path / "m")
    assert [bool(re.search(f"/m: .*{words}", str(each.message))) for each in caught] == (
        [True] if words else []
    )
    expected = (torch.tensor(values) * (2 if hook is double else 1)).to(target.dtype)
    torch.testing.assert_close(
        getattr(module, name).float(), expected.float(), rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("has_hook", [False, True])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tied_names_with_different_values_are_reported(tmp_path, device, has_hook):
    def load(first, second):
        tensorlift.save({"a": first, "b": second}, tmp_path / "m", durable=False)
        module = holder(dict.fromkeys("ab", torch.zeros(second.shape, device=device)), has_hook)
        assert tensorlift.load_into(module, tmp_path / "m") == ([], [])
        assert module.a is module.b
        torch.testing.assert_close(module.a, second, rtol=0, atol=0, equal_nan=True)

    values = torch.ones(1100, 2000)
    values[0, 0] = torch.nan
    other = values.clone()
    with warnings.catch_warnings(action="error"):
        load(other, values)
        load(other.double(), values)
    other[-1, -1] = 2
    with pytest.warns(UserWarning, match="/m: .*'a' holds the values of 'b'") as caught:
        load(other, values)
    assert [each.filename for each in caught] == [__file__]


def test_only_the_slices_of_tied_names_are_compared(tmp_path):
    tensorlift.save({"a": np.array([1, 2, 9]), "b": np.array([0, 2, 1])}, tmp_path / "m")
    targets = dict.fromkeys("ab", torch.zeros(2, dtype=torch.int64))
    with warnings.catch_warnings(action="error"):
        tensorlift.load_into(targets, tmp_path / "m", slices={"a": np.s_[1::-1], "b": np.s_[1:]})
    assert targets["a"].tolist() == [2, 1]


@pytest.mark.parametrize(
    ("stored", "own", "hint"),
    [
        ("model.{}", "{}", "; dropping the prefix 'model.' from the model's names would match 500"),
        ("{}", "a.b.{}", "; adding the prefix 'a.b.' to the model's names would match 500"),
        ("x{}", "y{}", "and 492 more]$"),
    ],
)
def test_many_mismatches_make_a_short_message(tmp_path, stored, own, hint):
    def state(pattern):
        return {pattern.format(f"{i}.weight"): torch.ones(1) for i in range(500)}

    tensorlift.save(state(stored), tmp_path / "m")
    with pytest.raises(RuntimeError, match=hint) as caught:
        tensorlift.load_into(state(own), tmp_path / "m")
    assert len(str(caught.value)) < 700
    with pytest.warns(UserWarning, match="no tensor was loaded"):
        assert list(map(len, tensorlift.load_into(state(own), tmp_path / "m", False))) == [500, 500]


@pytest.mark.slow
def test_hooks_and_ties_cost_no_copy_of_the_model(tmp_path):
    script = """
        import tensorlift, torch

        class Renaming(torch.nn.Linear):
            def _load_from_state_dict(self, state, prefix, *rest):
                state[prefix + "weight"] = state.pop(prefix + "kernel")
                super()._load_from_state_dict(state, prefix, *rest)

        def strip(module, state, *rest):
            for name in list(state):
                state[name.removeprefix("net.")] = state.pop(name)

        module = torch.nn.Sequential(*(Renaming(5000, 8000, bias=False) for _ in range(3)))
        module[2].weight = module[0].weight
        module.register_load_state_dict_pre_hook(strip)
        module.register_load_state_dict_post_hook(lambda *_: None)
        ones = torch.ones(1).expand(8000, 5000)
        tensorlift.save({f"net.{i}.kernel": ones for i in range(3)}, "m", durable=False)
        open("/proc/self/clear_refs", "w").write("5")

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1000

        before = peak()
        tensorlift.load_into(module, "m")
        print(peak() - before)
        assert all(layer.weight.min() == 1 for layer in module)
    """
    assert float(python(script, cwd=tmp_path).stdout) < 100


@pytest.mark.parametrize("has_hook", [False, True])
def test_rename_gives_the_module_s_names_and_leaves_tensors_out(tmp_path, has_hook):
    path = tmp_path / "m.safetensors"
    state = {"w": torch.randn(2, 3), "bias": torch.randn(2), "extra": torch.ones(1)}
    tensorlift.save(state, path)
    module = torch.nn.Sequential(torch.nn.Linear(3, 2))
    if has_hook:
        module.register_load_state_dict_post_hook(lambda *_: None)
    outcome = tensorlift.load_into(module, path, False, rename=lambda name: f"0.{name}")
    assert outcome == (["0.weight"], ["0.extra", "0.w"])
    names = {"w": "0.weight", "bias": "0.bias", "extra": None}
    assert tensorlift.load_into(module, path, rename=names, atomic=True) == ([], [])
    assert torch.equal(module[0].weight, state["w"])
    assert torch.equal(module[0].bias, state["bias"])
    with pytest.raises(ValueError, match="both 'bias' and 'extra' the name 'bias'"):
        tensorlift.load_into(module, path, rename={"extra": "bias"})


def test_a_lenient_load_in_which_no_name_matches_warns(tmp_path, recwarn):
    module, path = torch.nn.Sequential(torch.nn.Linear(2, 2)), tmp_path / "model.safetensors"
    tensorlift.save({"0.bias": torch.ones(2), "other": torch.ones(1)}, path)
    tensorlift.load_into(module, path, strict=False)
    assert not recwarn
    tensorlift.save(module[0].state_dict(), path)
    with pytest.warns(UserWarning, match=r"no tensor was loaded.*'0\.'"):
        tensorlift.load_into(module, path, strict=False)
