"""The drop-in beside safetensors, and beside NumPy where that is wrong."""

import concurrent.futures
import copy
import importlib
import inspect
import json
import mmap
import os
import random
import subprocess
from pathlib import Path

import make_cases
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import descriptors_of, python, safetensors_tensors

import tensorlift.numpy
import tensorlift.torch
from tensorlift._frameworks.torch_dtypes import DTYPES

shapes = arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=5)
backends = st.sampled_from(["mmap", "pread"])


def summary(tensor):
    flat = tensor.reshape(-1)
    if len(flat) and torch.is_tensor(flat):
        flat = flat.view(torch.uint8).numpy()
    return type(tensor), tensor.dtype, tuple(tensor.shape), flat.tobytes() if len(flat) else b""


def summaries(tensors):
    return {name: summary(tensor) for name, tensor in tensors.items()}


@pytest.mark.parametrize("framework", ["torch", "numpy", "flax"])
def test_every_public_function_takes_the_same_arguments_as_safetensors(framework):
    theirs = importlib.import_module(f"safetensors.{framework}")
    ours = importlib.import_module(f"tensorlift.{framework}")
    for name, function in inspect.getmembers(theirs, inspect.isfunction):
        if function.__module__ == theirs.__name__ and not name.startswith("_"):
            expected, found = (
                [(each.name, each.kind, each.default) for each in signature.parameters.values()]
                for signature in map(inspect.signature, (function, getattr(ours, name)))
            )
            assert found[: len(expected)] == expected


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.text("ab.0é", max_size=3), st.tuples(st.sampled_from(sorted(DTYPES)), shapes), min_size=1
    ),
    backends,
    st.randoms(),
)
def test_torch_dtypes_and_shapes_match_safetensors(tmp_path_factory, specs, backend, generator):
    tensors = {}
    for name, (code, shape) in specs.items():
        tensors[name] = torch.empty(shape or (1,) * (code == "F4"), dtype=DTYPES[code])
        if size := tensors[name].nbytes:
            noise = torch.tensor(list(generator.randbytes(size)), dtype=torch.uint8)
            tensors[name].reshape(-1).view(torch.uint8).copy_(noise)
    path = tmp_path_factory.getbasetemp() / "torch.safetensors"
    tensorlift.torch.save_file(tensors, path)
    assert path.read_bytes() == tensorlift.torch.save(tensors) == safetensors.torch.save(tensors)
    assert summaries(tensorlift.torch.load_file(path, backend=backend)) == summaries(tensors)
    assert summaries(tensorlift.torch.load(path.read_bytes())) == summaries(tensors)
    with safetensors.safe_open(path, "pt") as theirs, tensorlift.safe_open(path, "pt") as ours:
        assert (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata())
        for name in tensors:
            assert summary(ours.get_tensor(name)) == summary(tensors[name])
            assert ours.get_slice(name).get_shape() == theirs.get_slice(name).get_shape()
            assert ours.get_slice(name).get_dtype() == theirs.get_slice(name).get_dtype()


@settings(max_examples=300)
@given(
    arrays.arrays(st.sampled_from([*"?BbhIQqed", ">u2", ">i4", ">f4", "c8"]), shapes),
    backends,
)
def test_numpy_dtypes_and_shapes_match_safetensors(tmp_path_factory, array, backend):
    path = tmp_path_factory.getbasetemp() / "numpy.safetensors"
    tensorlift.numpy.save_file({"w": array.T}, path, {"k": "v"})
    assert path.read_bytes() == safetensors.numpy.save({"w": array.T.copy()}, {"k": "v"})
    expected = summaries(safetensors.numpy.load_file(path))
    assert summaries(tensorlift.numpy.load_file(path, backend=backend)) == expected
    assert summaries(tensorlift.numpy.load(path.read_bytes())) == expected


bounds = st.none() | st.integers(-8, 8)
items = st.one_of(
    st.builds(slice, bounds, bounds, st.none() | st.integers(-3, 3).filter(bool)),
    st.integers(-6, 6),
    st.integers(0, 2).map(np.int64),
    st.sampled_from([None, ...]),
)


@settings(max_examples=3000)
@given(
    shapes, items | st.lists(items, max_size=4).map(tuple), st.sampled_from(["pt", "np"]), backends
)
@pytest.mark.slow
def test_slices_are_numpys(tmp_path_factory, shape, index, framework, backend):
    array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    path = tmp_path_factory.getbasetemp() / "slices.safetensors"
    tensorlift.numpy.save_file({"w": array}, path)
    part = tensorlift.safe_open(path, framework, backend=backend).get_slice("w")
    try:
        expected = array[index]
    except IndexError:
        with pytest.raises(IndexError) as caught:
            part[index]
        assert isinstance(caught.value, tensorlift.SafetensorError)
    else:
        np.testing.assert_array_equal(np.asarray(part[index]), expected, strict=True)


@pytest.fixture
def layers(tmp_path):
    tensors = {f"layers.{i}.w": torch.full((40, 2000), i) for i in range(40)}
    safetensors.torch.save_file(tensors, tmp_path / "m.safetensors")
    return tmp_path / "m.safetensors", tensors


@pytest.mark.parametrize("index", [[0, 2], [], np.s_[:, [1, 0]], torch.tensor([3]), True])
def test_any_other_index_is_left_to_the_framework(layers, index):
    path, tensors = layers
    part = tensorlift.safe_open(path, "pt").get_slice("layers.3.w")
    assert torch.equal(part[index], tensors["layers.3.w"][index])


@pytest.mark.parametrize("backend", ["mmap", "pread"])
def test_slices_outlive_their_handle_and_file_and_are_read_from_threads(layers, backend):
    path, tensors = layers
    with tensorlift.safe_open(path, "pt", backend=backend) as file:
        parts = [file.get_slice(name) for name in tensors]
    path.unlink()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda part: part[...], parts))
    assert all(map(torch.equal, found, tensors.values()))
    with pytest.raises(tensorlift.SafetensorError, match="closed"):
        file.keys()


@pytest.mark.slow
def test_a_data_loaders_workers_can_share_a_handle(layers):
    script = """
        import tensorlift, torch
        file = tensorlift.safe_open("m.safetensors", "pt")
        names = [f"layers.{i}.w" for i in range(40)]
        for name in names[:5]:
            file.get_tensor(name)
        print(list(torch.utils.data.DataLoader(
            names, collate_fn=lambda batch: int(file.get_tensor(batch[0]).max()),
            num_workers=2, multiprocessing_context="fork")))
    """
    assert python(script, cwd=layers[0].parent).stdout == f"{list(range(40))}\n"


def test_only_pytorch_with_the_default_backend_gets_views(layers):
    path, _ = layers
    for load, is_mapped in (
        (lambda: tensorlift.torch.load_file(path), True),
        (lambda: tensorlift.safe_open(path, "pt").get_tensor("layers.0.w"), True),
        (lambda: tensorlift.torch.load_file(path, backend="pread"), False),
        (lambda: tensorlift.numpy.load_file(path), False),
    ):
        held = load()
        assert (str(path) in Path("/proc/self/maps").read_text()) == is_mapped
        del held


@pytest.mark.parametrize(
    ("framework", "size", "expected"),
    [
        ("pt", 1 << 40, "engine map, cache keep"),
        ("np", 100 << 20, "engine auto, cache keep"),
        ("np", 1 << 42, "engine auto, cache auto"),
    ],
)
def test_the_framework_and_the_free_memory_decide_how_a_file_is_read(
    tmp_path, monkeypatch, capsys, framework, size, expected
):
    path = tmp_path / "sparse"
    path.write_bytes(make_cases.from_json({"w": make_cases.entry("U8", [size], [0, size])}, b""))
    os.truncate(path, path.stat().st_size + size)
    monkeypatch.setenv("TENSORLIFT_LOG", "1")
    assert tensorlift.safe_open(path, framework).get_slice("w")[-3:].tolist() == [0, 0, 0]
    assert expected in capsys.readouterr().err


def test_a_mount_that_refuses_mmap_is_read_instead(layers, tmp_path, monkeypatch):
    (tmp_path / "refuse.c").write_text("""
        #include <errno.h>
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        void *mmap(void *at, size_t size, int protection, int flags, int file, off_t offset) {
            if (file >= 0 && flags & MAP_NORESERVE)
                return errno = ENODEV, MAP_FAILED;
            return (void *)syscall(SYS_mmap, at, size, protection, flags, file, offset);
        }
    """)
    subprocess.run(
        ["cc", "-shared", "-fPIC", "refuse.c", "-o", "refuse.so"], cwd=tmp_path, check=True
    )
    monkeypatch.setenv("LD_PRELOAD", str(tmp_path / "refuse.so"))
    script = f"""
        import torch, safetensors.torch, tensorlift, tensorlift.torch
        path, name = {str(layers[0])!r}, "layers.3.w"
        expected = safetensors.torch.load(open(path, "rb").read())[name]
        assert torch.equal(tensorlift.torch.load_file(path)[name], expected)
        assert torch.equal(tensorlift.safe_open(path, "pt").get_slice(name)[:, :5], expected[:, :5])
        assert (tensorlift.safe_open(path, "np").get_tensor(name) == expected.numpy()).all()
    """
    assert python(script, log=True).stderr.count("engine auto, cache keep") == 3


def test_a_file_that_was_cut_short_is_an_error_where_numpy_copies_from_a_mapping(tmp_path):
    path, array = tmp_path / "m", np.arange(1 << 20).reshape(1024, -1)
    tensorlift.numpy.save_file({"w": array}, path)
    part = tensorlift.safe_open(path, "np").get_slice("w")
    np.testing.assert_array_equal(part[:, 5:300], array[:, 5:300])
    assert str(path) in Path("/proc/self/maps").read_text()
    os.truncate(path, 3 << 20)
    with pytest.raises(tensorlift.SafetensorError, match="cut short"):
        part[:, :5]
    del part
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_tensors_that_are_kept_hold_no_descriptor(layers):
    kept = [tensorlift.safe_open(layers[0], "pt").get_tensor("layers.1.w") for _ in range(50)]
    assert descriptors_of(layers[0]) == 0
    assert kept[-1].max() == 1


@pytest.mark.slow
def test_more_views_than_the_kernel_allows_mappings(tmp_path):
    count, path = 70_000, tmp_path / "m"
    wide, narrow = np.ones(1, np.int32), np.ones(1, np.int8)
    tensorlift.numpy.save_file({str(i): wide if i % 2 else narrow for i in range(count)}, path)
    with tensorlift.safe_open(path, "pt") as file:
        names = file.keys()
        held = [file.get_tensor(name) for name in names]
        random.Random(1).shuffle(names)
        held += [file.get_tensor(name) for name in names]
    assert torch.cat(held).sum() == 2 * count


def test_saving_over_the_file_that_the_tensors_are_mapped_from(layers):
    path, _ = layers
    before = path.read_bytes()
    tensorlift.torch.save_file(tensorlift.torch.load_file(path), path, durable=True)
    assert path.read_bytes() == before


def test_bytes_may_be_any_buffer(layers):
    path, tensors = layers
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping:
        loaded = tensorlift.torch.load(mapping)
    assert torch.equal(loaded["layers.7.w"].add_(1), tensors["layers.8.w"])


@pytest.mark.parametrize("cases", [make_cases.valid_cases, make_cases.invalid_cases])
def test_deserialize_gives_the_same_result_or_error_as_safetensors(cases):
    for content in cases().values():
        if (expected := safetensors_tensors(content)) is None:
            with pytest.raises(tensorlift.SafetensorError):
                tensorlift.deserialize(content)
        else:
            assert dict(tensorlift.deserialize(content)) == expected


@pytest.mark.parametrize(
    "call",
    [
        lambda library, path: library.safe_open(path.with_name("absent"), "pt"),
        lambda library, path: library.safe_open(__file__, "pt"),
        lambda library, path: library.safe_open(path, "keras"),
        lambda library, path: library.safe_open(path, "pt", "gpu"),
        lambda library, path: library.safe_open(path, "np", "cuda"),
        lambda library, path: library.safe_open(path, "pt", backend="uring"),
        lambda library, path: library.safe_open(path, "pt").get_tensor("absent"),
        lambda library, path: library.safe_open(path, "pt").get_tensor(1),
        lambda library, path: library.safe_open(path, "pt").get_slice("absent"),
        lambda library, path: library.safe_open(path, "pt").get_slice("layers.0.w")[99],
        lambda library, path: library.safe_open(path, "np").get_slice("layers.0.w")[99],
        lambda library, path: library.numpy.save({"a": np.ones(1)}, {"k": 1}),
        lambda library, path: library.numpy.save({"a": np.ones(1, complex)}),
        lambda library, path: library.numpy.save_file({}, path / "below"),
        lambda library, path: library.numpy.load(b"short"),
        lambda library, path: library.torch.save({"a": torch.ones(2, 2).t()}),
        lambda library, path: library.torch.save(dict.fromkeys("ab", torch.ones(2))),
    ],
)
def test_errors_have_the_same_types_as_in_safetensors(layers, call):
    with pytest.raises(Exception, match=r".") as theirs:
        call(safetensors, layers[0])
    is_its_own = theirs.type is safetensors.SafetensorError
    with pytest.raises(tensorlift.SafetensorError if is_its_own else theirs.type):
        call(tensorlift, layers[0])


def test_a_spec_whose_length_does_not_fit_its_shape_is_refused():
    spec = tensorlift.TensorSpec(dtype="float32", shape=[1000], data_ptr=1, data_len=4)
    with pytest.raises(tensorlift.SafetensorError, match="4 bytes are no F32"):
        tensorlift.serialize({"w": spec})


def private_megabytes():
    with open("/proc/self/status") as status:
        return int(status.read().split("RssAnon:")[1].split()[0]) // 1024


@pytest.mark.filterwarnings("ignore:.*does not align")
def test_an_unaligned_file_gives_views_and_the_other_calls_aligned_memory(tmp_path):
    values = torch.arange(16 << 20, dtype=torch.int32)
    entry = {"dtype": "I32", "shape": [1024, 16384], "data_offsets": [0, values.nbytes]}
    header = json.dumps({"w": entry}).encode()
    header += b" " * ((3 - len(header)) % 4)
    path = tmp_path / "m.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + values.numpy().tobytes())
    before = private_megabytes()
    handle = tensorlift.safe_open(path, "pt")
    views = [
        tensorlift.torch.load_file(path)["w"],
        handle.get_tensor("w"),
        handle.get_slice("w")[:],
    ]
    assert all(view.data_ptr() % 4 == 3 and view[-1, -1] == len(values) - 1 for view in views)
    assert private_megabytes() - before < 20
    copies = tensorlift.torch.load_file(path, backend="pread"), tensorlift.load(path, engine="map")
    for each in copies:
        assert each["w"].data_ptr() % 4 == 0
        assert torch.equal(each["w"], views[0])


@pytest.mark.parametrize(("columns", "rows"), [(16384, 1000), (1024, 1000), (16384, 1)])
@pytest.mark.slow
def test_more_slices_can_be_kept_than_a_process_may_have_mappings(tmp_path, columns, rows):
    values = torch.arange(float(rows))[:, None].repeat(1, columns)
    tensorlift.torch.save_file({"w": values}, tmp_path / "m")
    before = private_megabytes()
    part = tensorlift.safe_open(tmp_path / "m", "pt").get_slice("w")
    kept = [part[i % rows] for i in range(70000)]
    assert private_megabytes() - before < 200
    assert all(kept[i][-1] == i % rows for i in range(0, 70000, 97))
    kept[0] += 1
    assert (kept[0][0], kept[rows][0]) == (1, 0)


@pytest.mark.parametrize("framework", ["pt", "numpy"])
def test_a_slice_can_be_iterated_and_copied_and_so_can_a_closed_handle(tmp_path, framework):
    tensorlift.save({"m": np.arange(6).reshape(3, 2), "v": np.arange(4)}, tmp_path / "m")
    with tensorlift.safe_open(tmp_path / "m", framework) as file:
        matrix, vector = file.get_slice("m"), file.get_slice("v")
    assert [row.tolist() for row in copy.copy(matrix)] == [[0, 1], [2, 3], [4, 5]]
    assert (3 in vector, 4 in vector) == (True, False)
    with pytest.raises(tensorlift.SafetensorError, match="File is closed"):
        copy.deepcopy(file).get_slice("m")
