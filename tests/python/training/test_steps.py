"""Which steps a folder of checkpoints has, on a disk, on odd mounts and in a bucket."""

import contextlib
import errno
import json
import os
import resource
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from states import damage
from stores import S3
from support import ROOT
from support import tensorlift as command

import tensorlift
from tensorlift import Checkpoints, _native

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def state_of(step, elements=1000):
    return {"step": step, **{name: np.full(elements, step) for name in "ab"}}


def save(checkpoints, *steps):
    for step in steps:
        checkpoints.save(step, state_of(step))
    checkpoints.wait()
    return checkpoints


def restored(checkpoints, **options):
    step = checkpoints.restore(state := state_of(-1), **options)
    assert {state["step"], *state["a"], *state["b"]} == {-1 if step is None else step}
    return step


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture(params=["one file", "shards"])
def _layout(request, monkeypatch):
    if request.param == "shards":
        monkeypatch.setattr(_native, "usual_shard_size", 8000)


@pytest.fixture
def s3(monkeypatch):
    with S3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    if request.param == "disk":
        return tmp_path / "new/run"
    request.getfixturevalue("s3")
    return "s3://bucket/a run"


@pytest.mark.usefixtures("_layout")
def test_the_newest_steps_stay(folder):
    checkpoints = Checkpoints(folder, keep=2)
    assert (checkpoints.steps(), restored(checkpoints)) == ([], None)
    assert save(checkpoints, 0).steps() == [restored(checkpoints)] == [0]
    assert save(checkpoints, 9, 10, 100, 100).steps() == [10, 100]
    assert (restored(Checkpoints(folder)), restored(checkpoints, step=10)) == (100, 10)
    assert save(Checkpoints(folder, keep=None), 101, 102).steps() == [10, 100, 101, 102]
    with pytest.raises(FileNotFoundError, match=r"run/?: there is no step 9"):
        checkpoints.restore({}, step=9)


def test_an_earlier_step_removes_no_later_one(folder):
    save(Checkpoints(folder), 10, 30)
    with pytest.warns(match="step 20 is saved, but the folder has step 30"):
        assert save(Checkpoints(folder, keep=1), 20, 21).steps() == [21, 30]


def test_the_state_may_change_once_save_returns(tmp_path):
    checkpoints, state = Checkpoints(tmp_path), state_of(1, 3 << 20) | {"log": [1]}
    for step in 1, 2:
        checkpoints.save(step, state)
        state["a"] += 1
        state["log"].append(0)
    checkpoints.wait()
    saved = [tensorlift.load_state(tmp_path / f"step-{step}") for step in (1, 2)]
    assert [(*np.unique(each["a"]), each["log"]) for each in saved] == [(1, [1]), (2, [1, 0])]


def test_a_folder_with_a_steps_name_is_always_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(_native, "usual_shard_size", 8000)
    checkpoints, seen = Checkpoints(tmp_path, keep=1), set()
    saver = threading.Thread(target=save, args=(checkpoints, *range(30)))
    saver.start()
    while saver.is_alive():
        for step in (tmp_path / name for name in os.listdir(tmp_path) if name[0] != "."):
            with contextlib.suppress(FileNotFoundError):
                names = os.listdir(step)
                seen.add(len(names) if step.exists() else 4)
    assert seen == {4}
    assert os.listdir(tmp_path) == ["step-29"]


@pytest.mark.usefixtures("_layout")
def test_nothing_else_in_the_folder_goes(tmp_path):
    run = tmp_path / "run"
    checkpoints = save(Checkpoints(run, keep=1), 4)
    save(Checkpoints(tmp_path / "elsewhere"), 3)
    (run / "step-3").symlink_to(tmp_path / "elsewhere/step-3")
    shutil.copytree(run / "step-4", run / "step-04")
    shutil.copytree(run / "step-4", run / "step-4-best")
    tensorlift.save({"w": np.ones(1)}, f"{run}/step-1/")
    ours = ["log.txt", "step-0", "step-2/model.safetensors", "step-4/config.json", "step-4/.notes"]
    for name in [*ours, "step-5/config.json", "step-4/adapter_model.safetensors"]:
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("not ours")
    before = {name for name in files_in(tmp_path) if not name.startswith("run/step-4/model")}
    save(checkpoints, 5, 6)
    assert {name for name in files_in(tmp_path) if "step-6" not in name} == before


def test_other_weights_are_neither_replaced_nor_restored(folder):
    checkpoints = save(Checkpoints(folder), 1)
    tensorlift.save({"w": np.ones(1)}, f"{folder}/step-2/")
    with pytest.raises(tensorlift.SafetensorError, match=r"step-2/: .* would replace them"):
        checkpoints.save(2, state_of(2))
    with pytest.warns(match="step-2/: this folder holds no step"):
        assert checkpoints.steps() == [restored(checkpoints)] == [1]


def shard_of(step):
    return sorted(step.glob("*.safetensors"))[0]


HARM = {
    "a flipped bit": damage,
    "a short file": lambda step: os.truncate(shard_of(step), 5000),
    "an empty file": lambda step: os.truncate(shard_of(step), 0),
    "a lost file": lambda step: shard_of(step).unlink(),
    "zeros": lambda step: [each.write_bytes(bytes(4096)) for each in step.iterdir()],
}


@pytest.mark.usefixtures("_layout")
@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("later", [[20, 30], [15, 25]])
def test_a_damaged_step_is_passed_over_and_then_goes(tmp_path, harm, later):
    save(Checkpoints(tmp_path), 10, 20)
    HARM[harm](tmp_path / "step-20")
    checkpoints = Checkpoints(tmp_path, keep=2)
    with pytest.warns(match="step-20"):
        assert restored(checkpoints) == 10
    save(checkpoints, *later)
    assert [restored(checkpoints, step=step) for step in later] == later
    assert len(os.listdir(tmp_path / f"step-{later[0]}")) in (1, 4)
    assert save(checkpoints, 40).steps() == [later[1], 40]


def test_a_step_that_is_asked_for_is_not_swapped_for_another(tmp_path):
    checkpoints = save(Checkpoints(tmp_path), 1, 2)
    damage(tmp_path / "step-2")
    with pytest.raises(tensorlift.DamagedError):
        restored(checkpoints, step=2)


def kill_in_a_save(folder, step):
    """Before its commit, which leaves the most behind."""
    script = f"""if True:
        import os, numpy, tensorlift
        folder = tensorlift._native.open_checkpoints({os.fsencode(folder)}, 0)
        tensorlift.save_state([numpy.ones(9)], folder.begin({step}))
        print(flush=True)
        input()"""
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as child:
        child.stdout.readline()
        yield
        child.kill()
    yield


def test_the_leftovers_of_a_killed_save_go_and_those_of_a_live_one_stay(tmp_path):
    other = kill_in_a_save(tmp_path, 7)
    next(other)
    checkpoints = save(Checkpoints(tmp_path), 1)
    assert (checkpoints.steps(), len(files_in(tmp_path))) == ([1], 3)
    next(other)
    assert (restored(checkpoints), len(files_in(tmp_path))) == (1, 3)
    save(checkpoints, 2)
    assert sorted(os.listdir(tmp_path)) == ["step-1", "step-2"]


def test_the_leftovers_in_a_bucket_go(s3, monkeypatch):
    monkeypatch.setattr(_native, "usual_shard_size", 8000)
    save(Checkpoints("s3://bucket/run/", keep=None), 1, 2, 3)
    for step in 2, 3:
        del s3.files[f"run/step-{step}/model.safetensors.index.json"]
    s3.files["run/step-2/notes.txt"] = b"not ours"
    keys = "run/step-2/model.safetensors", "run/step-2/video", "run/step-4/model.safetensors"
    for key in keys:
        s3.uploads[key] = {"key": key, "parts": {}, "began": 1e10}
    checkpoints = Checkpoints("s3://bucket/run/")
    assert checkpoints.steps() == [restored(checkpoints)] == [1]
    save(checkpoints, 3)
    counts = [sum(f"step-{step}/" in key for key in s3.files) for step in (1, 2, 3)]
    assert (counts, restored(checkpoints)) == ([4, 1, 4], 3)
    assert sorted(s3.uploads) == list(keys[1:])


@pytest.mark.parametrize(
    "call", [Checkpoints.wait, Checkpoints.steps, restored, lambda c: save(c, 3)]
)
def test_a_failed_save_is_raised_once_at_the_next_call(s3, call):
    checkpoints = save(Checkpoints("s3://bucket/run", keep=1), 1)
    s3.intercept = lambda request: request.command == "PUT" and request.refuse(403, "AccessDenied")
    checkpoints.save(2, state_of(2)).exception()
    s3.intercept = lambda request: False
    with pytest.raises(PermissionError, match="step-2"):
        call(checkpoints)
    assert checkpoints.steps() == [restored(checkpoints)] == [1]


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode == 0:
        yield tmp_path
        subprocess.run(["umount", "-l", tmp_path], check=True)
        return
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20 << 20, limits[1]))
    yield tmp_path
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_the_earlier_steps_whole(small_disk):
    checkpoints = save(Checkpoints(small_disk, keep=2), 1, 2)
    with pytest.raises(OSError, match=r"step-3.*(No space left|too large)") as caught:
        checkpoints.save(3, state_of(3, 2 << 20)).result()
    assert caught.value.errno in (errno.ENOSPC, errno.EFBIG)
    assert sorted(os.listdir(small_disk)) == ["step-1", "step-2"]
    assert [restored(checkpoints, step=step) for step in (1, 2)] == [1, 2]
    assert save(checkpoints, 4).steps() == [2, 4]


def test_bad_arguments_are_refused(tmp_path):
    with pytest.raises(ValueError, match="keep is at least 1"):
        Checkpoints(tmp_path, keep=0)
    with pytest.raises(ValueError, match="s3:// or gs://"):
        Checkpoints("http://127.0.0.1:9/run")
    for step, state in (-1, {}), (1.5, {}), (1, [1]), (1, {"a": len}):
        with pytest.raises((TypeError, ValueError)):
            Checkpoints(tmp_path).save(step, state)
    assert os.listdir(tmp_path) == []


def test_inspect_shows_the_structure(tmp_path):
    state = {"lr": 0.5, "betas": (0.9, 1), "a\x1b": "b\x1b" * 99, "log": list(range(9))}
    state["state"] = {0: {"exp_avg": np.ones(2)}, (1, 2): {float("inf")}}
    Checkpoints(tmp_path).save(1, state).result()
    outline = command("inspect", tmp_path / "step-1").stdout.partition("\nstructure\n")[2]
    assert outline.splitlines() == [
        "  dict",
        "    lr: 0.5",
        "    betas: tuple 0.9, 1",
        "    a\\x1b: " + json.dumps("b\x1b" * 36) + "...",
        "    log: list 0, 1, 2, 3 and 5 more",
        "    state: dict",
        "      0: dict",
        '        exp_avg: ndarray "state.0.exp_avg"',
        "      tuple 1, 2: set",
        '        float "inf"',
    ]
    assert "6, 7, 8\n" in command("inspect", "--all", tmp_path / "step-1").stdout
    assert "PerRank" in command("inspect", ROOT / "tests/released/state-1.safetensors").stdout


def test_inspect_shows_the_tensors_of_a_state_that_is_damaged(tmp_path):
    save(Checkpoints(tmp_path), 1)
    damage(tmp_path / "step-1", "__state__")
    result = command("inspect", tmp_path / "step-1")
    assert ("I64" in result.stdout, "__state__" in result.stderr) == (True, True)
