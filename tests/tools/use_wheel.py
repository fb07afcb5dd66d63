"""use_wheel.py WHEEL: install it for this user, and use each library that it brings.

check-wheel runs this in a bare root.
"""

import ctypes
import json
import os
import platform
import site
import subprocess
import sys
from pathlib import Path

subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--user", sys.argv[1]], check=True)
site.addsitedir(site.getusersitepackages())

import numpy as np  # noqa: E402

import tensorlift  # noqa: E402


def command(*words: str) -> str:
    return subprocess.check_output(
        [os.path.expanduser("~/.local/bin/tensorlift"), *words], text=True
    )


old = {"w": np.arange(1 << 20, dtype="f4")}
new = {"w": np.where(old["w"] % 100 == 0, 0, old["w"])}
tensorlift.save(old, "old/", checksum=True)
tensorlift.save(new, "new/")
command("delta", "old", "new", "delta.safetensors")
np.testing.assert_equal(tensorlift.load("old", "np", deltas="delta.safetensors"), new)
assert tensorlift.hash("new")["sha256"] == json.loads(command("hash", "new", "--json"))["sha256"]
assert "liburing" not in command("doctor", "old")
for library in Path(tensorlift.__file__).with_name("_libraries").iterdir():
    ctypes.CDLL(str(library))

certificate, key = "/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/certs/key.pem"
with tensorlift.serve("old", tls_certificate=certificate, tls_key=key) as server:
    np.testing.assert_equal(tensorlift.load(server.url, "np", verify=True), old)
    command("pull", server.url, "pulled")
assert tensorlift.diff("old", "pulled")["same"]
print(f"The wheel works on Python {platform.python_version()} and", *platform.libc_ver())
