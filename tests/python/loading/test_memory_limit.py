"""Whatever works in bounded memory fits that to a real cgroup's limit."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND

import tensorlift

MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("limited") / "m.safetensors"
    tensor = np.ones(MIB, "f4")
    tensorlift.save({f"w{i:03}": tensor for i in range(150)}, path, checksum=True, durable=False)
    yield path
    path.unlink()


@pytest.fixture
def limited():
    """Return a function that runs a command in a new cgroup below our own."""
    groups = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().split())
    is_first_version = "memory" in groups
    parent = "memory" + groups["memory"] if is_first_version else "." + groups.get("", "/none")
    group = Path("/sys/fs/cgroup", parent, f"tensorlift-{os.getpid()}")
    limit = group / ("memory.limit_in_bytes" if is_first_version else "memory.max")
    try:
        group.mkdir()
    except OSError:
        pytest.skip("this user cannot make a cgroup")

    def run(megabytes, *words):
        if not limit.exists():
            pytest.skip("a new cgroup has no memory controller here")
        limit.write_text(str(megabytes * MIB))
        script = 'echo $$ > "$0" && exec "$@"'
        return subprocess.run(["sh", "-c", script, group / "cgroup.procs", *words]).returncode

    yield run
    group.rmdir()


@pytest.mark.parametrize(
    "words",
    [
        "verify {}",
        "hash {}",
        "diff {} {}",
        "load {} --budget=1GiB --cache=bypass",
        "convert {} {}.copy.safetensors --dtype=F16",
    ],
)
def test_a_command(limited, model, words):
    assert limited(48, COMMAND, *(word.format(model) for word in words.split())) == 0


@pytest.mark.parametrize(
    "loop",
    [
        "for _, tensor in tensorlift.stream(path, 'numpy'): time.sleep(0.002)",
        "handle = tensorlift.safe_open(path, 'numpy')\n"
        "for name in handle.keys(): handle.get_tensor(name), time.sleep(0.002)",
    ],
)
def test_python(limited, model, loop):
    script = f"import sys, time, tensorlift\npath = sys.argv[1]\n{loop}"
    assert limited(100, sys.executable, "-c", script, model) == 0
