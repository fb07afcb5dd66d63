"""spin checks the commit protocol over every interleaving of two writers and a reader."""

import re
import shutil
import subprocess

import pytest
from support import ROOT


@pytest.mark.parametrize(
    ("variant", "errors"), [("AS_BUILT", 0), ("NO_FENCE", 1), ("NO_LOOK", 1), ("NO_RECHECK", 1)]
)
def test_the_protocol_is_safe_and_needs_each_of_its_rules(tmp_path, variant, errors):
    if not shutil.which("spin"):
        pytest.skip("spin is not installed")
    model = shutil.copy(ROOT / "tests/model/commit.pml", tmp_path)
    subprocess.run(["spin", f"-D{variant}", "-a", model], cwd=tmp_path, check=True)
    subprocess.run(["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=tmp_path, check=True)
    output = subprocess.check_output(["./pan", "-m100000"], cwd=tmp_path, text=True)
    assert int(re.search(r"errors: (\d+)", output)[1]) == errors
    assert ("assertion violated" in output) == bool(errors)
    assert "too small" not in output
