"""The source keeps the order of the table in docs/architecture.md."""

import graphlib
import os
import re
import subprocess
from collections import Counter

from support import BUILD, ROOT

LAYERS = re.findall(r"^\| `src/(\S+)/`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
SOURCE = ROOT / "src"


def includes(folder):
    for path in sorted((ROOT / folder).rglob("*.[ch]")):
        for quote, name in re.findall(
            r'^\s*#\s*include ([<"])(.+)[>"]', path.read_text(), re.MULTILINE
        ):
            yield path, quote, name


def unit_of(path):
    """A source file and its header are one unit, such as "load/run/worker"."""
    return str(path.relative_to(SOURCE).with_suffix(""))


def dependencies():
    """Pairs of a unit and one that it uses. A public header would hide a call from the includes."""
    included = {
        (unit_of(path), name.removesuffix(".h"))
        for path, quote, name in includes("src")
        if quote == '"' or name.split("/")[0] in LAYERS
    }
    objects = BUILD / "CMakeFiles/tensorlift_objects.dir"
    files = [f"{path.relative_to(ROOT)}.o" for path in SOURCE.rglob("*.c")]
    listing = subprocess.check_output(["nm", "-APg", *files], cwd=objects, text=True)
    symbols = re.findall(r"^src/(\S+)\.c\.o: (tl_\w+) (\w)", listing, re.MULTILINE)
    definer = {name: unit for unit, name, kind in symbols if kind != "U"}
    assert len(included) > 100
    assert len(definer) > 100
    pairs = included | {(unit, definer[name]) for unit, name, _ in symbols}
    return {(user, used) for user, used in pairs if user != used}


def test_the_table_has_every_folder():
    assert {os.path.dirname(unit_of(path)) for path in SOURCE.rglob("*.[ch]")} == set(LAYERS)


def test_no_folder_has_more_than_twenty_units():
    units = {
        path.with_suffix("")
        for folder in ("src", "cli", "python", "tests", "bench")
        for pattern in ("*.[ch]", "*.py")
        for path in (ROOT / folder).rglob(pattern)
    }
    assert max(Counter(unit.parent for unit in units).values()) <= 20


def test_the_c_tests_mirror_the_source():
    tests = ROOT / "tests/c"
    assert {str(path.parent.relative_to(tests)) for path in tests.rglob("test_*.c")} <= set(LAYERS)


def test_no_units_use_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for user, used in dependencies():
        graph.add(user, used)
    assert "load/run/worker" in graph.static_order()


def test_the_read_loop_uses_no_kind_of_source_container_or_destination():
    kinds = re.compile(r"source/(file/|url)|net/|driver/|format/safetensors/|memory/(gpu|copy_)")
    used = {used for user, used in dependencies() if user.startswith("load/run/")}
    assert "memory/staging" in used
    assert [unit for unit in used if kinds.match(unit)] == []
    for path in (SOURCE / "load/run").iterdir():
        assert "TL_ENGINE_" not in path.read_text(), path


def test_a_folder_uses_only_those_below_it():
    def level(unit):
        return LAYERS.index(os.path.dirname(unit))

    assert {(user, used) for user, used in dependencies() if level(used) < level(user)} == set()


def test_the_library_cannot_change_the_environment():
    for library in (BUILD / "libtensorlift.a", *(BUILD / "python").rglob("_native*.so")):
        imports = subprocess.check_output(["nm", "-uP", library], text=True)
        names = set(re.findall(r"^\w+", imports, re.MULTILINE))
        assert "getenv" in names
        assert not names & {"setenv", "putenv", "unsetenv", "clearenv"}


def test_the_format_does_no_input_or_output():
    used = {name for _, _, name in includes("src/format")}
    assert "base/error.h" in used
    assert [name for name in used if name.startswith("os/")] == []


def test_front_ends_and_public_headers_use_no_private_header():
    for folder in ("cli", "python", "examples", "include"):
        for path, _, name in includes(folder):
            assert name.split("/")[0] not in [*LAYERS, ".."], (path, name)
