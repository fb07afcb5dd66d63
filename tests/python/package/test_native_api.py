"""load, stream, save and their kin."""

import concurrent.futures
import errno
import os
import pickle
import threading
import warnings

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch
from support import as_json, descriptors_of, python

import tensorlift.numpy

FRAMEWORKS = ["pt", "numpy", "jax"]


@pytest.fixture
def state():
    torch.manual_seed(1)
    return {
        "layer.0.weight": torch.randn(300, 500),
        "layer.1.weight": torch.randn(4, 6).bfloat16(),
        "scale": torch.randn(5).to(torch.float8_e4m3fn),
        "steps": torch.tensor(7, dtype=torch.int32),
        "empty": torch.zeros(0, 3),
    }


@pytest.fixture
def model(tmp_path, state):
    safetensors.torch.save_file(state, tmp_path / "m.safetensors", {"format": "pt"})
    return tmp_path / "m.safetensors"


def as_doubles(tensor):
    return tensor.double().numpy() if torch.is_tensor(tensor) else np.asarray(tensor).astype(float)


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert str(found[name].dtype).split(".")[-1] == str(tensor.dtype).split(".")[-1]
        np.testing.assert_array_equal(as_doubles(found[name]), as_doubles(tensor), strict=True)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_framework_loads_streams_and_saves(model, state, framework, tmp_path):
    loaded = tensorlift.load(model, framework)
    assert_same(loaded, state)
    assert_same(dict(tensorlift.stream(model, framework, budget="1KB")), state)
    tensorlift.save(loaded, tmp_path / "copy", {"format": "pt"})
    assert (tmp_path / "copy").read_bytes() == model.read_bytes()


@pytest.mark.parametrize("engine", ["auto", "map"])
def test_tensors_are_writable_and_the_file_stays_as_it_was(model, state, engine):
    tensorlift.load(model, engine=engine)["layer.0.weight"].zero_()
    tensorlift.load(model, "numpy", engine=engine)["layer.1.weight"][:] = 0
    assert_same(tensorlift.load(model), state)


def test_no_framework_copies_on_the_way_out(model):
    from tensorlift import _native
    from tensorlift._frameworks import registry

    [loaded], _ = _native.load(_native.open_model(model), only=("layer.0.*",))
    tensor, array, jax_array = (registry.receiver(name, "cpu")(loaded) for name in FRAMEWORKS)
    assert tensor.data_ptr() == array.ctypes.data == jax_array.unsafe_buffer_pointer()
    assert tensor.data_ptr() % 64 == 0


@pytest.mark.parametrize(
    "dtype", [torch.float16, np.float16, np.dtype("f2"), jax.numpy.float16, "F16"]
)
def test_a_cast_takes_any_frameworks_dtype_and_leaves_integers_alone(model, state, dtype):
    expected = {name: tensor.half() for name, tensor in state.items()} | {"steps": state["steps"]}
    assert_same(tensorlift.load(model, dtype=dtype), expected)


def test_only_and_slices_choose_what_is_read(model, state):
    slices = {"layer.0.weight": np.s_[-1, 10:200:3], "scale": 0}
    expected = {"layer.0.weight": state["layer.0.weight"][-1, 10:200:3], "steps": state["steps"]}
    for load in (tensorlift.load, tensorlift.stream):
        assert_same(dict(load(model, only=["*.0.*", "steps"], slices=slices)), expected)
    assert tensorlift.load(model, only="layer.*").keys() == {"layer.0.weight", "layer.1.weight"}
    assert tensorlift.load(model, only=[]) == {}


def test_another_device_gets_each_tensor(model, state):
    loaded = tensorlift.load(model, device="meta")
    assert {name: tensor.is_meta for name, tensor in loaded.items()} == dict.fromkeys(state, True)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"framework": "tf"}, ValueError, "use pt, numpy or jax"),
        ({"engine": "fast"}, ValueError, "engine is auto"),
        ({"cache": "no"}, ValueError, "cache is auto"),
        ({"dtype": torch.int8}, ValueError, "not torch.int8"),
        ({"only": "nothing*"}, tensorlift.SafetensorError, "no tensor matches"),
        ({"slices": {"absent": 0}}, tensorlift.SafetensorError, "'absent'"),
        ({"slices": {"scale": 5}}, IndexError, "Invalid index 5"),
        ({"slices": {"scale": [1]}}, TypeError, "integers and slices"),
        ({"framework": "numpy", "device": "cuda"}, ValueError, "not supported"),
    ],
)
def test_wrong_arguments_are_named(model, options, kind, words):
    for load in (tensorlift.load, tensorlift.stream):
        with pytest.raises(kind, match=words):
            load(model, **options)


def test_errors_are_also_the_built_in_ones_and_survive_pickling(model, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as missing:
        tensorlift.load(tmp_path / "absent")
    assert not isinstance(missing.value, tensorlift.SafetensorError)
    with pytest.raises(FileNotFoundError) as unwritable:
        tensorlift.save({}, tmp_path / "absent/m")
    copy = pickle.loads(pickle.dumps(unwritable.value))
    assert isinstance(copy, tensorlift.SafetensorError)
    assert (type(copy), copy.errno, str(copy)) == (
        unwritable.type,
        errno.ENOENT,
        str(unwritable.value),
    )

    model.write_bytes(model.read_bytes() + b"x")
    with pytest.raises(tensorlift.SafetensorError, match="lenient") as damaged:
        tensorlift.load(model)
    assert type(pickle.loads(pickle.dumps(damaged.value))) is tensorlift.SafetensorError
    assert len(tensorlift.load(model, lenient=True)) == 5


def test_verifying_raises_for_damage_and_warns_without_checksums(model, state):
    for load in (tensorlift.load, tensorlift.stream):
        with pytest.warns(UserWarning, match="no checksums to verify for 5"):
            dict(load(model, verify=True))
    tensorlift.save(state, model, checksum=True)
    with warnings.catch_warnings(action="error"):
        assert_same(tensorlift.load(model, verify=True), state)
    model.write_bytes(model.read_bytes()[:-1] + b"\x55")
    for load in (tensorlift.load, tensorlift.stream):
        with pytest.raises(tensorlift.SafetensorError, match='"scale" is damaged'):
            dict(load(model, verify=True))


def test_a_save_takes_strided_shared_and_mixed_tensors_as_they_come(tmp_path):
    base = torch.arange(24.0).reshape(4, 6).requires_grad_()
    complex_ = torch.tensor([1 + 2j])
    state = {
        "a": base,
        "tied": base,
        "transposed": base.t(),
        "broadcast": base[1, ::2].expand(2, 3),
        "negated": complex_.conj().imag,
        "fortran": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))[::-1],
        "bf16": np.ones(2, ml_dtypes.bfloat16),
        "scalar": np.float32(2),
    }
    tensorlift.save(state | {"conjugate": complex_.conj()}, tmp_path / "m")
    saved = safetensors.torch.load_file(tmp_path / "m")
    assert saved.pop("conjugate").tolist() == [1 - 2j]
    assert {name: tensor.tolist() for name, tensor in saved.items()} == {
        name: tensor.tolist() for name, tensor in state.items()
    }


@pytest.mark.parametrize(
    ("wrong", "options", "kind"),
    [
        ({"a": [1]}, {}, TypeError),
        ({1: np.ones(1)}, {}, TypeError),
        ([np.ones(1)], {}, TypeError),
        ({"a": np.array(["x"])}, {}, tensorlift.SafetensorError),
        ({"a": torch.ones(1, dtype=torch.complex128)}, {}, tensorlift.SafetensorError),
        ({"a": torch.eye(2).to_sparse()}, {}, ValueError),
        ({"a": torch.ones(1, device="meta")}, {}, RuntimeError),
        ({"__metadata__": np.ones(1)}, {}, ValueError),
        ({}, {"metadata": {"steps": 1}}, TypeError),
        ({}, {"max_shard_size": "1GB"}, ValueError),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(model, wrong, options, kind):
    before = model.read_bytes()
    for save in (tensorlift.save, tensorlift.save_async):
        with pytest.raises(kind):
            save(wrong, model, **options)
    assert model.read_bytes() == before
    assert os.listdir(model.parent) == [model.name]


def test_shards_inspect_and_diff_agree_with_the_command(model, state, tmp_path):
    folder = tmp_path / "folder"
    tensorlift.save(state | {"extra": np.ones(2)}, folder, max_shard_size="0.5KiB", dtype="bf16")
    assert len(list(folder.glob("*.safetensors"))) == 2
    for path in (model, folder):
        assert tensorlift.inspect(path) == as_json("inspect", path)
    ours, theirs = tensorlift.diff(model, folder), as_json("diff", model, folder, status=1)
    assert list(ours["tensors"]) == list(theirs["tensors"])
    assert ours["tensors"]["layer.0.weight"] == theirs["tensors"]["layer.0.weight"]
    assert (ours["same"], ours["only_a"], ours["only_b"]) == (False, [], ["extra"])
    assert ours["tensors"]["steps"]["snr_db"] == float("inf")
    tensorlift.save(state, folder)
    assert tensorlift.diff(model, folder)["same"]


def test_async_saves_snapshot_and_commit_in_the_order_of_the_calls(tmp_path):
    weights, futures = torch.zeros(3_000_000), []
    for size in (3_000_000, 1):
        futures.append(tensorlift.save_async({"w": weights.add_(1)[:size]}, tmp_path / "m"))
    weights.add_(1)
    assert [future.result() for future in concurrent.futures.as_completed(futures)] == [None, None]
    assert tensorlift.load(tmp_path / "m")["w"].tolist() == [2]


@pytest.mark.parametrize("earlier", ["", "model.safetensors"])
def test_a_later_save_of_any_kind_to_the_same_place_wins(tmp_path, earlier):
    future = tensorlift.save_async({"old": np.zeros(1 << 23)}, tmp_path / earlier)
    tensorlift.numpy.save_file({"new": np.ones(1)}, tmp_path / "model.safetensors")
    future.result()
    assert list(tensorlift.load(tmp_path)) == ["new"]


def test_signals_lose_neither_an_async_save_nor_a_recording(tmp_path):
    script = """
        import contextlib, signal, numpy as np, tensorlift
        recorder = tensorlift.Recorder("recording")
        recorder.add("first", np.ones(1))
        signal.signal(signal.SIGALRM, lambda *_: recorder.close())
        signal.setitimer(signal.ITIMER_REAL, 0.03)
        with contextlib.suppress(ValueError):
            for number in range(10_000):
                recorder.add(str(number), np.ones(1 << 22))

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        tensorlift.save_async({"w": np.ones(1 << 25)}, "m")
        with contextlib.suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            tensorlift.save({"w": np.ones(1)}, "m")
            signal.pause()
    """
    python(script, cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["m", "recording"]
    assert "first" in tensorlift.inspect(tmp_path / "recording")


def test_a_tensor_with_no_memory_behind_its_address_is_refused(model):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: None)

    freed = torch.ones(10)[5:]
    freed.untyped_storage().resize_(0)
    for tensor in (freed, torch.Tensor._make_wrapper_subclass(Wrapper, (5,), (1,), 4)):
        with pytest.raises(RuntimeError, match="has no memory"):
            tensorlift.save({"w": tensor}, model, checksum=True)
    with pytest.raises(RuntimeError, match="has no memory"):
        tensorlift.load_into({"scale": freed}, model, strict=False)


def test_a_program_does_not_exit_before_its_async_save_ends_or_hide_a_failure(tmp_path):
    script = """
        import numpy as np, resource, tensorlift
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, 50_000_000))
        assert tensorlift.save_async({"w": np.ones(7_000_000)}, "asked").exception().errno == 27
        tensorlift.save_async({"w": np.ones(7_000_000)}, "ignored")
        tensorlift.save_async({"w": np.ones(6_000_000)}, "m")
    """
    errors = python(script, cwd=tmp_path).stderr
    assert errors.count("RuntimeWarning: a save failed") == 1
    assert "/ignored: cannot" in errors
    assert os.listdir(tmp_path) == ["m"]
    assert tensorlift.load(tmp_path / "m")["w"].sum() == 6_000_000


def test_a_recorder_takes_tensors_from_threads_and_commits_only_on_success(tmp_path):
    path = tmp_path / "recording"
    with tensorlift.Recorder(path, {"run": "1"}, checksum=True) as recorder:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda i: recorder.add(f"step.{i}", torch.full((3, 2), i).t()), range(3000)
                )
            )
        with pytest.raises(ValueError, match="another tensor has that name"):
            recorder.add("step.0", np.ones(1))
        assert not path.exists()
    with pytest.raises(ValueError, match="closed"):
        recorder.add("late", np.ones(1))
    with pytest.raises(ZeroDivisionError), tensorlift.Recorder(path) as failed:
        failed.add("w", np.ones(1) * (1 / 0))
    assert os.listdir(tmp_path) == ["recording"]
    loaded = tensorlift.load(path, verify=True)
    assert [loaded[f"step.{i}"].tolist() for i in range(3000)] == [
        [[i] * 3] * 2 for i in range(3000)
    ]


def test_progress_reaches_a_function_or_a_bar_and_an_exception_cancels(model, state, capsys):
    seen = []
    tensorlift.load(model, progress=lambda done, total: seen.append((done, total)))
    assert seen[-1] == (600_057, 600_057)
    tensorlift.save(state, model, progress=True)
    assert capsys.readouterr().err.count("100%") == 1
    with pytest.raises(ZeroDivisionError):
        tensorlift.save({}, model, progress=lambda done, total: done / total)
    assert_same(tensorlift.load(model), state)


def test_dropping_a_stream_closes_its_files(tmp_path):
    tensorlift.save({str(i): np.zeros(1 << 19) for i in range(20)}, tmp_path / "m", durable=False)
    stream = tensorlift.stream(tmp_path / "m", "numpy", budget="8MB")
    next(stream)
    assert descriptors_of(tmp_path / "m") > 0
    del stream
    assert descriptors_of(tmp_path / "m") == 0


def test_threads_load_at_once_and_share_nothing(tmp_path):
    tensorlift.save({"w": np.zeros(1 << 20)}, tmp_path / "m", durable=False)
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(tensorlift.load(tmp_path / "m", "numpy")))
        for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len({result["w"].ctypes.data for result in results}) == 8


@pytest.mark.parametrize(
    ("name", "is_folder"), [("m.safetensors", False), ("m", False), ("m/", True), ("there", True)]
)
def test_the_path_says_whether_a_save_makes_a_folder(tmp_path, name, is_folder):
    (tmp_path / "there").mkdir()
    tensorlift.save({"a": np.ones(2)}, f"{tmp_path}/{name}")
    assert (tmp_path / name).is_dir() == is_folder
    assert list(tensorlift.load(tmp_path / name, "numpy")) == ["a"]


def test_shards_do_not_make_a_folder_with_the_name_of_a_file(tmp_path):
    with pytest.raises(ValueError, match="shards need a folder"):
        tensorlift.save({"a": np.ones(2)}, tmp_path / "m.SafeTensors", max_shard_size=8)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("call", ["load", "stream"])
def test_the_log_names_the_engine_of_a_load(tmp_path, monkeypatch, capsys, call):
    tensorlift.save({"a": np.ones(2)}, tmp_path / "m")
    for setting in ("0", "1"):
        monkeypatch.setenv("TENSORLIFT_LOG", setting)
        list(getattr(tensorlift, call)(tmp_path / "m", "numpy", engine="threads"))
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"tensorlift: loaded 16 bytes of {tmp_path}/m: engine threads")


def test_many_patterns_choose_what_a_few_would(tmp_path):
    names = [f"h{i}{end}" for i in range(30) for end in ("", ".w", "[1].w", "1.w", "[", "\\")]
    tensorlift.save(dict.fromkeys(names, np.ones(1)), tmp_path / "m")
    patterns = ["h1", "h2.*", "h3[1].w", "h4[[]*", "h5?", "*9.w", "h6[!1]*", "h7[", "h8\\\\", "h2?"]
    for pattern in patterns:
        few = tensorlift.load(tmp_path / "m", "numpy", only=pattern)
        assert tensorlift.load(tmp_path / "m", "numpy", only=[pattern] * 20).keys() == few.keys()
    with pytest.raises(tensorlift.SafetensorError, match=r'no tensor matches "h1\.b"'):
        tensorlift.load(tmp_path / "m", "numpy", only=[*names, "h1.b"])


@pytest.mark.parametrize("name", ["layers.{}.weight", "layers[{}].weight"])
def test_a_hundred_thousand_names_can_be_asked_for(tmp_path, name):
    names = [name.format(i) for i in range(200_000)]
    tensorlift.save(dict.fromkeys(names, np.ones(1)), tmp_path / "m", durable=False)
    assert tensorlift.load(tmp_path / "m", "numpy", only=names[::2]).keys() == set(names[::2])


@pytest.mark.parametrize("kind", [iter, np.array])
def test_a_load_that_starts_again_asks_for_the_same_names(model, monkeypatch, kind):
    from tensorlift import _errors, _native

    def fail_once(*arguments, **options):
        _native.load = load
        raise _errors.from_library("changed", 0, "another machine replaced the file")

    load = _native.load
    monkeypatch.setattr(_native, "load", fail_once)
    monkeypatch.setattr(_native.Model, "storage", lambda _: (0, True))
    assert set(tensorlift.load(model, only=kind(["steps", "scale"]))) == {"steps", "scale"}
