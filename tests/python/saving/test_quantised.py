"""Casts of quantised models, and of values that do not fit, on every path that casts."""

import warnings

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import as_json
from support import tensorlift as command

import tensorlift

FP8, U8, I32 = torch.float8_e4m3fn, torch.uint8, torch.int32
F32, F16, BF16 = torch.float32, torch.float16, torch.bfloat16


def ones(**dtypes):
    return {"fc." + k.replace("__", "."): torch.ones(4).to(dtype) for k, dtype in dtypes.items()}


def by_load(state, folder, dtype):
    save_file(state, folder / "in")
    return tensorlift.load(folder / "in", dtype=dtype)


def by_stream(state, folder, dtype):
    save_file(state, folder / "in")
    return dict(tensorlift.stream(folder / "in", dtype=dtype))


def by_save(state, folder, dtype):
    tensorlift.save(state, folder / "out", dtype=dtype, max_shard_size=8, checksum=True)
    return tensorlift.load(folder / "out", verify=True)


def by_async_save(state, folder, dtype):
    tensorlift.save_async(state, folder / "out", dtype=dtype).result()
    return load_file(folder / "out")


def by_recorder(state, folder, dtype):
    with tensorlift.Recorder(folder / "out", dtype=dtype) as recorder:
        for name in reversed(state):
            recorder.add(name, state[name])
    return load_file(folder / "out")


def by_convert(state, folder, dtype, metadata=None):
    save_file(state, folder / "in", metadata)
    flag = f"--dtype={str(dtype).removeprefix('torch.')}"
    for message in as_json("convert", folder / "in", folder / "o.safetensors", flag)["warnings"]:
        warnings.warn(message, stacklevel=1)
    return load_file(folder / "o.safetensors")


def by_convert_with_a_hash(state, folder, dtype):
    return by_convert(state, folder, dtype, {"sshs_model_hash": "0" * 64})


@pytest.fixture(
    params=[
        by_load,
        by_stream,
        by_save,
        by_async_save,
        by_recorder,
        by_convert,
        by_convert_with_a_hash,
    ]
)
def cast(request, tmp_path):
    def run(state, dtype):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result = request.param(state, tmp_path, dtype)
        return result, "\n".join(str(each.message) for each in caught)

    return run


@pytest.mark.parametrize(
    "state",
    [
        ones(weight=FP8, weight_scale=F32),
        ones(weight=FP8, weight_scale_inv=F32),
        ones(weight=FP8, scale_weight=F32),
        ones(weight=FP8, scale=F32),
        ones(experts=FP8, experts_scale_inv=BF16),
        ones(weight=U8, weight_scale=FP8, weight_scale_2=F32),
        ones(weight_packed=U8, weight_scale=FP8, weight_global_scale=F32),
        ones(w_blocks=U8, w_scales=FP8),
        ones(qweight=I32, scales=F16, qzeros=I32),
        ones(weight=U8, weight__absmax=F32),
        ones(weight=torch.int8, SCB=F32),
    ],
    ids=lambda state: "+".join(state),
)
def test_a_cast_of_a_quantised_weight_or_its_scale_names_both(cast, state):
    result, said = cast(state, BF16)
    weight, scale, *_ = state
    assert f'"{weight}"' in said
    assert f'"{scale}"' in said
    for name, tensor in state.items():
        assert result[name].dtype == (BF16 if tensor.is_floating_point() else tensor.dtype)


@pytest.mark.parametrize(
    ("state", "dtype"),
    [
        (ones(weight=FP8, bias=F32), BF16),
        (ones(weight=F32, scale=F32, weight_scale=F32), F16),
        (ones(qweight=I32, scales=F16), F32),
        ({"mask": torch.tensor([torch.inf, -torch.inf, torch.nan, 1e-30, 65519.0] * 9)}, F16),
    ],
)
def test_a_cast_that_only_rounds_is_silent(cast, state, dtype):
    assert cast(state, dtype)[1] == ""


@pytest.mark.parametrize("storage", [BF16, F16, F32])
def test_packed_codes_under_a_float_dtype_keep_their_bits(cast, storage):
    codes = torch.arange(256, dtype=U8).flip(0)
    state = {"fc.weight": codes.view(storage), "norm": torch.ones(2)}
    state["fc.weight.quant_state.bitsandbytes__nf4"] = torch.zeros(3, dtype=U8)
    result, said = cast(state, torch.float64)
    assert torch.equal(result["fc.weight"].view(U8), codes)
    assert (result["fc.weight"].dtype, result["norm"].dtype, said) == (storage, torch.float64, "")


def test_a_recorder_says_so_when_it_learns_of_packed_codes_too_late(tmp_path):
    recorder = tensorlift.Recorder(tmp_path / "out", dtype=F16)
    for name, tensor in ones(weight=BF16, weight__absmax=F32).items():
        recorder.add(name, tensor)
    with pytest.warns(UserWarning, match="cast to F16") as caught:
        recorder.close()
    assert "destroys the packed codes" in str(caught[0].message)


@pytest.mark.parametrize(
    ("source", "dtype", "large"),
    [
        (F32, F16, 65520.0),
        (BF16, F16, -1e5),
        (F32, BF16, 3.4e38),
        (torch.float64, F32, 1e39),
        (torch.float64, BF16, 1e300),
    ],
)
def test_values_that_become_infinite_are_counted(cast, source, dtype, large):
    values = torch.zeros(2_200_003, dtype=source)
    values[::7], values[1::1000] = large, torch.inf
    result, said = cast({"a": torch.ones(1, dtype=U8), "w": values}, dtype)
    count = result["w"].isinf().sum() - values.isinf().sum()
    assert count > 300_000
    assert said.endswith(f'makes {count} finite values infinite: {count} in "w"')


def test_scales_that_become_zero_are_counted(cast):
    tiny = torch.tensor([1e-9, 0, -1e-9, 1])
    said = cast({"fc.weight_scale": tiny, "fc.bias": tiny.clone()}, F16)[1]
    assert said.endswith('makes 2 scales zero: 2 in "fc.weight_scale"')


def test_only_the_elements_of_a_slice_count(tmp_path):
    save_file({"w": torch.full((6, 6), 1e9)}, tmp_path / "in")
    with pytest.warns(UserWarning, match="makes 6 finite values"):
        tensorlift.load(tmp_path / "in", dtype=F16, slices={"w": (slice(2), slice(0, 6, 2))})


@pytest.mark.parametrize("out", ["new/../m/", "m/model.safetensors", "m", "link.safetensors"])
@pytest.mark.parametrize(
    "state",
    [
        ones(weight=FP8, weight_scale=F32),
        ones(weight=U8, weight__absmax=F32),
        {"w": torch.tensor([1e9])},
        {"fc.input_scale": torch.tensor([1e-9])},
    ],
)
def test_a_conversion_destroys_its_input_only_by_force(tmp_path, state, out):
    path = tmp_path / "m/model.safetensors"
    path.parent.mkdir()
    save_file(state, path)
    (tmp_path / "link.safetensors").symlink_to(path)
    before = path.read_bytes()
    words = "convert", path.parent, tmp_path / out, "--dtype=F16"
    assert "without --force" in command(*words, status=1).stderr
    assert [each.read_bytes() for each in path.parent.iterdir()] == [before]
    assert as_json(*words, "--force")["warnings"]
    assert path.read_bytes() != before


@pytest.mark.parametrize(
    "state", [ones(weight=FP8, weight_scale=F32), ones(weight=BF16, weight__absmax=F32)]
)
def test_load_into_does_not_convert_codes_that_look_like_floats(tmp_path, state):
    save_file(state, tmp_path / "in")
    targets = {name: torch.zeros(4) for name in state}
    with pytest.raises(tensorlift.SafetensorError, match="codes of a quantised weight"):
        tensorlift.load_into(targets, tmp_path / "in")
    assert not any(tensor.any() for tensor in targets.values())
    targets["fc.weight"] = torch.zeros(4, dtype=state["fc.weight"].dtype)
    tensorlift.load_into(targets, tmp_path / "in")
    assert targets["fc.weight"].float().all()


def test_load_into_takes_whole_floats_as_indexes(tmp_path):
    save_file({"ids": torch.arange(4.0), "half": torch.full((4,), 0.5)}, tmp_path / "in")
    target = torch.zeros(4, dtype=torch.int64)
    tensorlift.load_into({"ids": target}, tmp_path / "in", strict=False)
    assert target.tolist() == [0, 1, 2, 3]
    with pytest.raises(tensorlift.SafetensorError, match="do not fit"):
        tensorlift.load_into({"half": target}, tmp_path / "in", strict=False)


@pytest.mark.parametrize(
    ("source", "dtype"), [(F32, F16), (F32, BF16), (torch.float64, F32), (torch.float64, F16)]
)
def test_the_count_is_exact_around_the_largest_value(tmp_path, source, dtype):
    largest = torch.tensor(torch.finfo(dtype).max, dtype=source)
    below = torch.nextafter(largest.to(dtype), torch.zeros((), dtype=dtype)).to(source)
    tie = largest + (largest - below) / 2
    edge = [largest, torch.nextafter(tie, largest), tie, -tie, tie * torch.inf, tie * torch.nan]
    save_file({"w": torch.stack(edge).repeat(7)}, tmp_path / "in")
    with pytest.warns(UserWarning, match="makes 14 finite values infinite"):
        assert tensorlift.load(tmp_path / "in", dtype=dtype)["w"].isinf().sum() == 21


def test_e8m0_scales_that_leave_the_range_are_counted(cast):
    scales = torch.tensor([0, 100, 127, 145], dtype=U8).view(torch.float8_e8m0fnu)
    said = cast({"s": scales}, F16)[1]
    assert "makes 1 finite value infinite" in said
    assert "makes 2 scales zero" in said
