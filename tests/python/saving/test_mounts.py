"""Saves and loads on FUSE mounts with the habits of network file systems and object stores.

Locks stay within one mount, so two mounts of a folder are as two hosts.
"""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import BUILD
from support import tensorlift as command

import tensorlift

PROGRAM = BUILD / "tests/c/odd_mount"


def state(value):
    return {f"w{i}": np.full(2000, value, "f4") for i in range(6)}


def values(folder):
    loaded = tensorlift.load(folder, "numpy")
    assert len(loaded) == 6
    return {int(tensor[0]) for tensor in loaded.values()}


def everything_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def mount(tmp_path):
    """Return a function that shows one folder at two more places, and returns all three."""
    servers = []

    def start(traits):
        folders = [tmp_path / name for name in ("store", "a", "b")]
        for folder in folders:
            folder.mkdir()
        if not PROGRAM.exists() or not os.access("/dev/fuse", os.W_OK):
            pytest.skip("this machine has no FUSE")
        for folder in folders[1:]:
            servers.append(subprocess.Popen([PROGRAM, folders[0], folder, traits]))
            while not folder.is_mount():
                if servers[-1].poll() is not None:
                    pytest.skip("FUSE does not mount here")
                time.sleep(0.01)
        return folders

    yield start
    for server in servers:
        server.terminate()
        server.wait()


def cancel(done, total):
    raise InterruptedError


@pytest.mark.parametrize("traits", ["slow-rename", "slow-rename,no-flock,no-link,rename-time"])
@pytest.mark.parametrize("progress", [False, cancel])
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_two_hosts_save_to_one_folder(mount, traits, progress):
    store, a, b = mount(traits)

    def save_on_b(pause):
        time.sleep(pause)
        with contextlib.suppress(InterruptedError):
            tensorlift.save(state(2), b / "m", max_shard_size=8000, progress=progress)

    with ThreadPoolExecutor(1) as pool:
        for turn in range(20):
            other = pool.submit(save_on_b, turn / 300)
            tensorlift.save(state(1), a / "m", max_shard_size=8000)
            other.result()
            assert values(store / "m") in ([{1}] if progress else [{1}, {2}])
            assert len(list(store.glob("m/model*"))) == 7
    assert len(everything_in(store / "m")) == 7


def test_a_save_leaves_the_running_one_of_another_mount_alone(mount):
    store, a, b = mount("")
    with tensorlift.Recorder(a / "recorded.safetensors") as recorder:
        recorder.add("x", np.ones(9))
        for durable in (False, True):
            tensorlift.save(state(0), b / "other.safetensors", durable=durable)
            tensorlift.save(state(0), store / "other.safetensors", durable=durable)
    assert tensorlift.load(store / "recorded.safetensors", "numpy")["x"].sum() == 9
    assert everything_in(store) == ["other.safetensors", "recorded.safetensors"]


def test_a_save_that_waits_for_its_next_tensor_shows_that_it_lives(mount):
    store, a, b = mount("")
    with tensorlift.Recorder(a / "recorded.safetensors") as recorder:
        (lock,) = store.glob(".tensorlift-*/lock")
        os.utime(lock, (1, 1))
        for _ in range(600):
            if lock.stat().st_mtime > 1:
                break
            time.sleep(0.05)
        tensorlift.save(state(0), b / "other.safetensors")
        recorder.add("x", np.ones(9))
    assert list(tensorlift.inspect(store / "recorded.safetensors")) == ["x"]


@pytest.mark.parametrize("traits", ["path-inodes", "rename-time", "fresh-inodes", "slow,no-link"])
def test_each_save_removes_the_one_before_and_loads(mount, traits):
    store, a, _ = mount(traits)
    for value, size in enumerate([24000, 24000, 10**6, 24000, 24000]):
        tensorlift.save(state(value), a / "m", max_shard_size=size)
        assert len(everything_in(store / "m")) == (3 if size == 24000 else 1)
        assert values(a / "m") == {value}


def test_a_replaced_file_is_noticed_where_inode_numbers_do_not_last(mount):
    store, a, _ = mount("fresh-inodes")
    tensorlift.save(state(1), store / "m.safetensors")
    with tensorlift.safe_open(a / "m.safetensors", "numpy") as handle:
        assert handle.get_tensor("w0")[0] == 1
        old = (store / "m.safetensors").stat()
        time.sleep(0.02)
        tensorlift.save(state(2), store / "m.safetensors")
        os.utime(store / "m.safetensors", ns=(old.st_atime_ns, old.st_mtime_ns))
        with pytest.raises(tensorlift.SafetensorError, match="replaced"):
            handle.get_tensor("w5")


@pytest.mark.parametrize("traits", ["fresh-inodes", "path-inodes"])
def test_a_conversion_knows_its_own_input_there(mount, traits):
    store, a, _ = mount(traits)
    tensorlift.save(state(1e6), store / "m", max_shard_size=24000)
    assert "--force" in command("convert", a / "m", f"{a}/m/", "--dtype=F16", status=1).stderr
    command("convert", a / "m", a / "m", "--max-shard-size=16000")
    assert len(everything_in(store / "m")) == 4
    assert values(store / "m") == {1e6}


@pytest.mark.parametrize("durable", [False, True])
def test_saves_leave_next_to_nothing_on_a_mount_that_cannot_unlink(mount, durable):
    store, a, _ = mount("no-unlink")
    for value in range(5):
        tensorlift.save(state(value), a / "m.safetensors", durable=durable)
    assert values(store / "m.safetensors") == {4}
    assert sorted(os.listdir(store)) == [".tensorlift-0", "m.safetensors"]
    for value in range(2):
        with pytest.warns(UserWarning, match="refuses to remove"):
            tensorlift.save(state(value), a / "f", max_shard_size=24000, durable=durable)
    assert values(store / "f") == {1}
    assert len(list(store.glob("f/model*"))) == 3


@pytest.mark.parametrize(("traits", "cause"), [("no-rename", "rename"), ("no-seek", "in order")])
def test_a_mount_that_cannot_take_a_save_says_so_at_once(mount, traits, cause):
    store, a, _ = mount(traits)
    written = []
    for _ in range(3):
        with pytest.raises(tensorlift.SafetensorError, match=f"{cause}.*s3://"):
            tensorlift.save(state(1), a / "m.safetensors", progress=lambda n, _: written.append(n))
    assert not any(written)
    assert len(everything_in(store)) <= 2


@pytest.mark.parametrize("traits", [None, "", "slow"])
@pytest.mark.slow
def test_a_load_that_races_saves_gets_one_whole_version(mount, tmp_path, traits):
    _, a, b = [tmp_path] * 3 if traits is None else mount(traits)
    tensorlift.save(state(0), a / "m", max_shard_size=8000)

    def save_often():
        for value in range(1, 30):
            tensorlift.save(state(value), a / "m", max_shard_size=[8000, 24000, 10**6][value % 3])
            time.sleep(0.05 if traits is not None else 0)

    with ThreadPoolExecutor(1) as pool:
        saver = pool.submit(save_often)
        while not saver.done():
            assert len(values(b / "m")) == 1
        saver.result()


def test_ctrl_c_ends_the_wait_for_another_save(tmp_path):
    tensorlift.save(state(1), tmp_path, max_shard_size=24000)
    script = """import signal, sys, numpy, tensorlift
signal.signal(signal.SIGINT, signal.default_int_handler)
tensorlift.save({"w": numpy.ones(2)}, sys.argv[1], progress=lambda *a: print(*a, flush=True))"""
    with open(tmp_path / ".tensorlift-journal", "w") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        with subprocess.Popen(
            [sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as child:
            for _ in range(6):  # More than a save reports that does not wait.
                assert child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=20)[1]
    assert values(tmp_path) == {1}


@pytest.mark.parametrize("traits", ["", "no-flock,no-link,rename-time,fresh-inodes"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_run_resumes_on_another_host(mount, traits):
    store, *hosts = mount(traits)
    for step, host in zip([1, 2, 3, 3], hosts * 2, strict=True):
        checkpoints, live = tensorlift.Checkpoints(host / "run", keep=2), state(0)
        assert (checkpoints.restore(live) or 0) == live["w5"][-1]
        checkpoints.save(step, state(step)).result()
    assert sorted(os.listdir(store / "run")) == ["step-2", "step-3"]
