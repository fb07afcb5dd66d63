"""What the package does to a whole process: imports, memory, signals, and what it reads."""

import os
import signal
import subprocess
import sys
import textwrap

import make_cases
import numpy as np
import pytest
from support import as_json, python

import tensorlift.numpy

pytestmark = pytest.mark.slow

RESIDENT = """
        import numpy as np, tensorlift, tensorlift.numpy

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
"""


def test_importing_loads_no_framework_and_nothing_slow():
    script = """
        import sys
        before = set(sys.modules)
        import tensorlift
        print(*sorted(set(sys.modules) - before))
        for name in tensorlift.__all__:
            getattr(tensorlift, name)
        assert not {"numpy", "torch", "jax", "safetensors"} & set(sys.modules)
    """
    assert python(script).stdout == "atexit tensorlift tensorlift._native\n"


def test_memory_is_flat_over_a_thousand_loads(tmp_path):
    script = f"""{RESIDENT}
        import torch, tensorlift.torch
        state = {{str(i): np.ones(10 ** (i % 6), np.float32) for i in range(30)}}

        def work():
            tensorlift.save(state, "m", {{"k": "v"}}, durable=False)
            tensorlift.load("m", slices={{"5": np.s_[::2]}})
            next(tensorlift.stream("m", "numpy"))
            tensorlift.torch.load(tensorlift.numpy.save(state))
            with tensorlift.safe_open("m", "pt") as file:
                [file.get_tensor(name) for name in file.keys()[:20]]
            try:
                tensorlift.load("m", only="absent")
            except tensorlift.SafetensorError:
                pass

        for number in range(1100):
            start = resident() if number == 100 else 0 if number < 100 else start
            work()
        print(resident() - start)
    """
    assert float(python(script, cwd=tmp_path).stdout) < 5


@pytest.mark.parametrize("framework", ["numpy", "pt"])
def test_memory_falls_when_half_of_the_tensors_are_dropped(tmp_path, framework):
    tensorlift.save({str(i): np.ones(125_000) for i in range(200)}, tmp_path / "m", durable=False)
    script = f"""{RESIDENT}
        state = tensorlift.load("m", "{framework}")
        full = resident()
        for name in list(state)[::2]:
            del state[name]
        print(full - resident())
    """
    assert float(python(script, cwd=tmp_path).stdout) > 95


KEPT = f"""{RESIDENT}
        import os, time

        def count(what):
            return len(os.listdir(f"/proc/self/{{what}}"))

        def is_right(state):
            return all((tensor == int(name)).all() for name, tensor in state.items())

        threads, files, memory = count("task"), count("fd"), resident()
"""


@pytest.fixture
def numbered(tmp_path):
    tensorlift.save({str(i): np.full(500_000, i) for i in range(12)}, tmp_path / "m", durable=False)
    return tmp_path


def test_an_idle_process_gets_its_threads_descriptors_and_memory_back(numbered):
    script = f"""{KEPT}
        assert is_right(tensorlift.load("m", "numpy"))
        assert count("task") > threads and resident() > memory + 30
        deadline = time.monotonic() + 60
        while count("task") > threads and time.monotonic() < deadline:
            time.sleep(0.1)
        assert (count("task"), count("fd")) == (threads, files) and resident() < memory + 15
        assert is_right(tensorlift.load("m", "numpy"))
    """
    assert python(script, cwd=numbered).returncode == 0


def test_a_forked_child_and_its_parent_go_on_with_what_was_open(numbered):
    script = f"""{KEPT}
        loaded = tensorlift.load("m", "numpy")
        file = tensorlift.safe_open("m", "numpy")
        file.get_tensor("7")
        for _ in range(10):
            child = os.fork()
            again = tensorlift.load("m", "numpy")
            is_fine = is_right(again) and is_right({{key: file.get_tensor(key) for key in again}})
            del again
            if child == 0:
                os._exit(0 if is_fine and is_right(loaded) else 1)
            assert is_fine and os.waitpid(child, 0)[1] == 0 and is_right(loaded)
    """
    assert python(script, cwd=numbered).stderr == ""


def test_a_handle_that_a_child_inherits_keeps_its_threads_between_reads(tmp_path):
    tensorlift.save({"w": np.ones((64, 1 << 15))}, tmp_path / "m", durable=False)
    script = f"""{KEPT}
        rows = tensorlift.safe_open("m", "numpy").get_slice("w")
        rows[:32]
        keeps_threads = count("task") > threads + 1
        if os.fork() == 0:
            is_right = (rows[:32] == 1).all()
            os._exit(0 if is_right and (count("task") > 2) == keeps_threads else 1)
        print(os.wait()[1])
    """
    assert python(script, cwd=tmp_path).stdout == "0\n"


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one CPU")
def test_kept_threads_follow_the_callers_cpus(numbered):
    script = f"""{KEPT}
        others = set(os.listdir("/proc/self/task"))
        for cpu in sorted(os.sched_getaffinity(0))[:2]:
            os.sched_setaffinity(0, [cpu])
            assert is_right(tensorlift.load("m", "numpy"))
            ours = set(os.listdir("/proc/self/task")) - others
            elsewhere = [each for each in ours if os.sched_getaffinity(int(each)) != {{cpu}}]
            assert len(ours) > 1 >= len(elsewhere)  # The timer does no work.
    """
    assert python(script, cwd=numbered).returncode == 0


def test_what_an_owner_did_to_its_pages_does_not_reach_the_next_tensor(numbered):
    script = f"""{KEPT}
        import ctypes, mmap
        libc, state = ctypes.CDLL(None), tensorlift.load("m", "numpy")
        for address in (ctypes.c_void_p(each.ctypes.data & -4096) for each in state.values()):
            assert libc.mprotect(address, 1 << 21, mmap.PROT_READ) == 0
            assert libc.madvise(address, 1 << 21, mmap.MADV_DONTFORK) == 0
        del state
        state = tensorlift.load("m", "numpy")
        if os.fork() == 0:
            os._exit(0 if is_right(state) else 1)
        print(os.wait()[1])
    """
    assert python(script, cwd=numbered).stdout == "0\n"


@pytest.fixture
def huge(tmp_path):
    """A sparse file of 1 TB, which nothing could get through within a test's time."""
    size, count = 1 << 24, 1 << 16
    header = {
        f"t{i:05}": make_cases.entry("U8", [size], [i * size, (i + 1) * size]) for i in range(count)
    }
    path = tmp_path / "huge"
    path.write_bytes(make_cases.from_json(header, b""))
    os.truncate(path, path.stat().st_size + size * count)
    yield path
    path.unlink()


@pytest.mark.parametrize(
    "call",
    [
        "tensorlift.diff('huge', 'huge')",
        "collections.deque(tensorlift.stream('huge', 'numpy', budget='100MB'), 0)",
        "tensorlift.load('huge', 'numpy', slices=sparse)",
        "tensorlift.save({'w': np.broadcast_to(np.ones(1), (1 << 28,))}, 'out')",
    ],
)
def test_ctrl_c_stops_a_long_call(huge, call):
    script = f"""
        import collections, os, signal, threading, time, numpy as np, tensorlift

        def interrupt():
            while len(os.listdir("/proc/self/task")) <= threads:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        sparse = dict.fromkeys(tensorlift.inspect('huge'), np.s_[::4096])
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threads = len(os.listdir("/proc/self/task")) + 1
        threading.Thread(target=interrupt, daemon=True).start()
        {call}
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, cwd=huge.parent, capture_output=True, timeout=60)
    assert result.returncode == -signal.SIGINT, result.stderr
    assert os.listdir(huge.parent) == ["huge"]


@pytest.mark.parametrize("framework", ["pt", "numpy"])
def test_one_tensor_of_a_huge_file_costs_about_that_tensor(tmp_path, framework):
    if as_json("doctor", tmp_path)["mount"]["detail"].endswith("in memory"):
        pytest.skip("the temporary folder is in memory")
    path, size = tmp_path / "m", 8_000_000
    tensorlift.save({f"t{i:02}": np.ones(size, np.uint8) for i in range(30)}, path)
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    assert tensorlift.safe_open(path, framework).get_tensor("t15").all()
    words = ["fincore", "--bytes", "--noheadings", "--output=RES", path]
    assert size <= int(subprocess.check_output(words)) <= size + (5 << 20)
