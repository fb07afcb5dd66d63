"""Saves to s3://, against a stand-in that fails to order. test_servers.py has the real server."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faulty import INDEX, MIB, model_bytes, write_files
from safetensors.numpy import load, save
from stores import S3
from support import peak_memory, python, tensorlift

import tensorlift as package

URL = "s3://bucket/run/"
SINGLE = "run/model.safetensors"


@pytest.fixture
def s3(monkeypatch):
    with S3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def state_of(step, elements=1000):
    return {f"w{i}": np.full(elements, step, np.int32) for i in range(3)}


def step_in(files):
    """Read the folder as transformers would, and return which step it has."""
    if SINGLE in files:
        state = load(files[SINGLE])
    else:
        places = json.loads(files["run/" + INDEX])["weight_map"]
        state = {name: load(files["run/" + shard])[name] for name, shard in places.items()}
    assert len(state) == 3
    [step] = {int(end) for tensor in state.values() for end in tensor[[0, -1]]}
    return step


def watch_steps(s3):
    """Return a list that gets the folder's step, or what is wrong with it, after each change."""
    seen = []

    def look():
        try:
            seen.append(step_in(s3.files))
        except Exception as failure:
            seen.append(failure)

    s3.on_change = look
    return seen


def test_an_object_has_the_bytes_of_a_local_file(s3, tmp_path):
    state = {"a": np.arange(5_000_000)[::-1], "b": np.ones(3_000_001, np.float32), "c": np.ones(0)}
    for options in ({}, {"checksum": True, "dtype": "F16", "metadata": {"a": "b"}}):
        package.save(state, tmp_path / "local", **options)
        package.save(state, "s3://bucket/a b+é.safetensors", **options)
        package.save_async(state, "s3://bucket/later.safetensors", **options).result()
        assert s3.files == dict.fromkeys(
            ["a b+é.safetensors", "later.safetensors"], (tmp_path / "local").read_bytes()
        )
    package.save({}, "s3://bucket/later.safetensors")
    assert (s3.files["later.safetensors"], s3.uploads) == (save({}), {})


@pytest.mark.parametrize("size", [8 * MIB - 8, 8 * MIB, 8 * MIB + 8, 16 * MIB])
def test_a_file_may_end_anywhere_in_a_part(s3, size):
    state = {"a": np.arange(size - 80).astype(np.uint8)}
    package.save(state, "s3://bucket/a.safetensors")
    assert s3.files["a.safetensors"] == save(state)
    assert len(s3.files["a.safetensors"]) == size


def test_parts_go_out_at_once(s3):
    together, numbers = threading.Barrier(8), itertools.count()
    s3.intercept = lambda r: "partNumber" in r.query and next(numbers) < 8 and together.wait(20) < 0
    package.save(state_of(1, 7_000_000), URL)
    assert not together.broken
    assert step_in(s3.files) == 1


def test_a_reader_finds_the_old_checkpoint_or_the_new_at_every_moment(s3):
    package.save(state_of(0), URL)
    s3.files["run/config.json"] = b"{}"
    seen = watch_steps(s3)
    for step, size in enumerate([None, 4000, 8000, None, 4000], 1):
        package.save(state_of(step), URL, max_shard_size=size)
        assert len(s3.files) == [2, 5, 4, 3, 5][step - 1]
        np.testing.assert_equal(package.load(URL, "numpy"), state_of(step))
    assert seen == sorted(seen)


@pytest.mark.parametrize("old_size", [None, "9MB"])
@pytest.mark.parametrize("new_size", [None, "18MB"])
def test_a_refusal_of_any_request_leaves_one_whole_checkpoint_and_no_upload(s3, old_size, new_size):
    package.save(state_of(0, 2_200_000), URL, max_shard_size=old_size)
    old = dict(s3.files)
    for refused in itertools.count():
        s3.files, numbers = dict(old), itertools.count()
        s3.intercept = lambda r, n=numbers, at=refused: (
            next(n) == at and r.refuse(403, "AccessDenied")
        )
        try:
            with warnings.catch_warnings(action="ignore"):
                package.save(state_of(1, 2_200_000), URL, max_shard_size=new_size)
            assert step_in(s3.files) == 1
        except PermissionError as failure:
            said = str(failure)
            assert step_in(s3.files) == 0
            assert s3.files == old or "hides the new checkpoint" in said
        assert s3.uploads == {}
        if next(numbers) <= refused:
            break
    assert refused > 5


@pytest.mark.parametrize("fault", ["cut", "lost answer", "late error", "500"])
def test_a_passing_fault_in_any_kind_of_request_is_retried(s3, fault):
    package.save(state_of(0), URL, max_shard_size=4000)
    seen, kinds = watch_steps(s3), set()

    def intercept(request):
        kind = request.command, *request.query, request.name.endswith(INDEX)
        is_completion = kind[:2] == ("POST", "uploadId")
        if kind in kinds or kinds.add(kind) or (fault == "late error" and not is_completion):
            return False
        if fault == "lost answer" and request.command in ("PUT", "DELETE"):
            s3.change(request)
        if fault in ("cut", "lost answer"):
            return request.hang_up()
        return request.refuse(200 if fault == "late error" else 500, "InternalError")

    s3.intercept = intercept
    package.save(state_of(1, 2_200_000), URL, max_shard_size="18MB")
    assert (set(seen), len(s3.files), s3.uploads) == ({0, 1}, 3, {})


@pytest.mark.parametrize("body", ["<Error><Code>InvalidPart</Code></Error>", "   "])
def test_a_completion_that_fails_inside_a_200_fails_the_save(s3, body):
    s3.intercept = lambda r: r.command == "POST" and "uploadId" in r.query and r.answer(200, body)
    with pytest.raises(package.SafetensorError, match=r"InvalidPart|ends before it confirms"):
        package.save(state_of(1, 1_000_000), URL)
    assert (s3.files, s3.uploads) == ({}, {})


@pytest.mark.parametrize("knows_conditions", [True, False])
def test_an_index_whose_answer_is_lost_does_not_come_back_after_another_save(s3, knows_conditions):
    s3.knows_conditions = knows_conditions

    def intercept(request):
        if request.command == "PUT" and request.name.endswith(INDEX):
            s3.intercept = lambda request: False
            s3.change(request)
            package.save(state_of(2), URL, max_shard_size=4000)
            return request.hang_up()
        return False

    s3.intercept = intercept
    with pytest.raises(package.SafetensorError, match="another save has replaced"):
        package.save(state_of(1), URL, max_shard_size=4000)
    assert (step_in(s3.files), len(s3.files)) == (2, 4)


def test_a_store_that_refuses_conditions_is_saved_to_without_them(s3):
    s3.intercept = lambda r: "If-None-Match" in r.headers and r.refuse(501, "NotImplemented")
    package.save(state_of(1), URL, max_shard_size=4000)
    assert step_in(s3.files) == 1


@pytest.mark.parametrize("knows_conditions", [True, False])
def test_writers_and_readers_at_once_never_mix(s3, knows_conditions):
    s3.knows_conditions = knows_conditions
    package.save(state_of(0), URL)
    seen = watch_steps(s3)

    def write_and_read(step):
        package.save(state_of(step), URL, max_shard_size=[None, 4000, 8000][step % 3])
        if step % 3 == 0:
            loaded = package.load(URL, "numpy")
            assert len({int(tensor[0]) for tensor in loaded.values()}) == 1

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(2) as pool:
        list(pool.map(write_and_read, range(1, 40)))
    assert [each for each in seen if not isinstance(each, int)] == []
    package.save(state_of(50), URL, max_shard_size=4000)
    assert len(s3.files) == 4 or not knows_conditions


def test_ctrl_c_ends_a_save_that_the_store_keeps_waiting_and_aborts_it(s3):
    is_waiting = threading.Event()
    s3.intercept = lambda r: "partNumber" in r.query and (is_waiting.set() or s3.is_over.wait())
    script = f"""import signal, numpy, tensorlift
signal.signal(signal.SIGINT, signal.default_int_handler)
tensorlift.save({{"a": numpy.zeros(50_000_000)}}, "{URL}")"""
    with subprocess.Popen(
        [sys.executable, "-c", script], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert is_waiting.wait(30)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=8)[1]
        finally:
            process.kill()
    assert (s3.files, s3.uploads) == ({}, {})


def test_what_killed_saves_left_goes_after_a_day_and_nothing_else_does(s3):
    names = ["model-v111111111-00001-of-00002.safetensors", "model-v2-00001-of-00001.safetensors"]
    stale, local, young = (
        *(f"run/{name}" for name in names),
        f"run/{names[0].replace('111', '222')}",
    )
    kept = f"run/{names[0].replace('111', '333')}"
    s3.files = dict.fromkeys([stale, local, young, kept], b"")
    s3.files["run/model.safetensors.index.best.json"] = json.dumps(
        {"weight_map": {"a": kept[4:]}}
    ).encode()
    s3.times = dict.fromkeys([stale, local, kept], time.time() - 90_000)
    s3.uploads = {
        key: {"key": key, "began": s3.times.get(key), "parts": {}} for key in (stale, local, young)
    }
    with pytest.warns(UserWarning, match="index.best.json stays"):
        package.save(state_of(1), URL, max_shard_size=4000)
    assert [key in s3.files for key in (stale, local, young, kept)] == [False, True, True, True]
    assert set(s3.uploads) == {local, young}


def test_an_old_index_cannot_have_other_files_removed(s3):
    others = ["run/config.json", "run/below/a.safetensors", "a.safetensors"]
    places = dict(enumerate(["config.json", "below/a.safetensors"]))
    s3.files = dict.fromkeys(others, b"") | {
        "run/" + INDEX: json.dumps({"weight_map": places}).encode()
    }
    package.save(state_of(1), URL)
    assert set(others) <= set(s3.files)


def test_a_bucket_in_another_region_is_found(s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    moved = {"x-amz-bucket-region": "eu-north-1"}
    s3.intercept = lambda r: (
        "eu-north-1" not in r.headers["Authorization"] and r.answer(301, headers=moved)
    )
    for url in (URL, f"s3://bucket/{SINGLE}"):
        for elements in (1, 1_000_000):
            package.save(state_of(elements, elements), url)
            assert step_in(s3.files) == elements


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("az://box/a", {}, "a local path, or an s3:// or gs:// URL"),
        (URL + INDEX, {}, "the name of an index"),
        ("s3://bucket/a.safetensors", {"max_shard_size": 9}, "shards need a folder"),
    ],
)
def test_what_cannot_be_saved_to_is_refused_before_any_request(s3, url, options, cause):
    with pytest.raises(ValueError, match=cause):
        package.save(state_of(1), url, **options)
    assert s3.requests == []


def test_a_lossy_cast_does_not_replace_its_only_copy(s3):
    package.save({"a": np.full(9, 1e30, np.float32)}, URL)
    old = dict(s3.files)
    for url in (URL, URL[:-1], f"s3://bucket/{SINGLE}"):
        assert "infinite" in tensorlift("convert", URL, url, "--dtype=F16", status=1).stderr
    assert s3.files == old
    tensorlift("convert", URL, URL, "--dtype=F64", "--max-shard-size=1GB")
    assert package.inspect(URL)["a"]["dtype"] == "F64"


@pytest.mark.slow
def test_a_conversion_to_a_slow_store_stays_within_256_mib(s3, tmp_path):
    write_files(tmp_path, {"model.safetensors": model_bytes(400)})
    s3.intercept = lambda request: "partNumber" in request.query and time.sleep(0.3)
    assert peak_memory("convert", tmp_path, URL) < 256 * MIB
    assert s3.files[SINGLE] == (tmp_path / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_group_saves_to_a_bucket(s3, tmp_path):
    script = f"""
        import os, sys, torch, tensorlift
        from torch.distributed import init_process_group, group
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        init_process_group("gloo", "file://{tmp_path}/store", rank=RANK, world_size=2)
        mesh = init_device_mesh("cpu", (2,))

        def state(step):
            whole = torch.full((2000, 2000), step, dtype=torch.int32)
            return {{"w0": distribute_tensor(whole, mesh, [Shard(1)]), "w1": whole, "w2": whole[0]}}

        tensorlift.save(state(1), "{URL}", group=group.WORLD)
        tensorlift.save_async(state(2), "{URL}", checksum=True, group=group.WORLD).result()
        tensorlift.save(state(3), "s3://bucket/one.safetensors", group=group.WORLD)
        assert tensorlift.load("{URL}", verify=True, group=group.WORLD)["w0"].eq(2).all()

        def fail(done, total):
            if RANK == 1:
                raise RuntimeError("on purpose")
        try:
            tensorlift.save(state(4), "{URL}", progress=fail, group=group.WORLD)
            sys.exit("it did not fail")
        except Exception as failure:
            assert "on purpose" in str(failure)
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: python(script.replace("RANK", rank)), "01"))
    assert load(s3.files["one.safetensors"])["w0"].min() == 3
    assert (
        load(s3.files["run/" + json.loads(s3.files["run/" + INDEX])["weight_map"]["w0"]])[
            "w0"
        ].max()
        == 2
    )
    assert (len(s3.files), s3.uploads) == (4, {})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["{shard}", URL], "what would be replaced is model.safetensors.index.json"),
        ([URL + "lora.safetensors", URL], "what would be replaced is"),
        ([URL, URL, "--variant=fp16"], "what would be replaced is"),
        ([URL + "lora.safetensors", "{shard}"], "is one shard of this index"),
    ],
)
def test_a_conversion_that_would_lose_tensors_is_refused(s3, words, cause):
    package.save(state_of(1), URL, max_shard_size=4000)
    shard = f"s3://bucket/{next(name for name in s3.files if '-00001-' in name)}"
    for name in "lora", "model.fp16":
        package.save({"other": np.ones(1)}, f"{URL}{name}.safetensors")
    before = dict(s3.files)
    words = [each.format(shard=shard) for each in words]
    assert cause in tensorlift("convert", *words, status=1).stderr
    assert s3.files == before
    tensorlift("convert", shard, shard, "--checksum")
    tensorlift("convert", URL, URL, "--checksum")
    assert step_in(s3.files) == 1


def test_a_folder_needs_no_slash(s3):
    package.save(state_of(1), URL)
    package.save(state_of(2), URL.rstrip("/"))
    assert (list(s3.files), step_in(s3.files)) == ([SINGLE], 2)
