"""What was released keeps working: the interface, and the files that users stored."""

import shutil
import sqlite3
import subprocess

import interface
import numpy as np
import pytest
from support import BUILD, ROOT, as_json
from support import tensorlift as command

import tensorlift

SAMPLES = ROOT / "tests/released"
TUNING = {
    "key": "device=Sample NVMe; file_system=ext4; destination=host; cpus=8",
    "engine": "uring",
    "queue_depth": 64,
    "request_size": 4 << 20,
    "rate": 6_500_000_000,
    "is_default": False,
}
OTHER = TUNING | {"key": TUNING["key"].replace("cpus=8", "cpus=2"), "engine": "threads"}


@pytest.fixture(scope="module")
def current():
    return interface.current_facts(BUILD)


def test_nothing_in_the_interface_is_removed_or_changed(current):
    assert interface.breaks(interface.recorded_facts(), current) == []


def test_all_of_the_interface_is_recorded(current):
    assert current - interface.recorded_facts() == set(), "`make interface` records additions"


OPTIONS = "typedef struct tl_o { unsigned long struct_size; char a; %s } tl_o;"
PAIR = "typedef struct tl_p { int a; %s } tl_p;"
CALL = "int tl_f(tl_o *o, tl_p *p, %s n) { return o && p && n; }"


@pytest.mark.parametrize(
    ("options", "pair", "call", "complaint"),
    [
        (OPTIONS % "long b;", PAIR % "", CALL % "int" + "void tl_g(void) {}", None),
        (OPTIONS % "char b;", PAIR % "", CALL % "int", "inside the struct"),
        (OPTIONS.replace(" a;", " b;") % "", PAIR % "", CALL % "int", "8, a: char"),
        (OPTIONS % "", PAIR % "int b;", CALL % "int", "tl_p: has 4 bytes"),
        (OPTIONS % "", PAIR % "", CALL % "long", "function tl_f"),
        (OPTIONS % "", PAIR % "", CALL.replace("tl_f", "tl_g") % "int", "function tl_f"),
    ],
)
def test_the_check_tells_growth_from_a_break(tmp_path, options, pair, call, complaint):
    def facts(*parts):
        source = tmp_path / "include/tensorlift/probe.c"
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text("\n".join(parts))
        subprocess.run(["cc", "-g", "-shared", source, "-o", tmp_path / "probe.so"], check=True)
        return set(interface.Library(tmp_path / "probe.so").facts())

    found = interface.breaks(
        facts(OPTIONS % "", PAIR % "", CALL % "int"), facts(options, pair, call)
    )
    assert complaint in "\n".join(found) if complaint else found == []


@pytest.mark.parametrize(
    ("later", "is_broken"),
    [
        (lambda a, b=1, d=3, *, c=2, e=4: None, False),
        (lambda a, d=3, b=1, *, c=2: None, True),
        (lambda a, b=5, *, c=2: None, True),
        (lambda a, b=1, *, c=2, d: None, True),
        (lambda z, b=1, *, c=2: None, True),
        (lambda *, a, b=1, c=2: None, True),
        (lambda a, b=1, /, *, c=2: None, True),
    ],
)
def test_the_check_tells_a_new_argument_from_a_break(later, is_broken):
    before = set(interface.python_facts("f", lambda a, b=1, *, c=2: None))
    assert bool(interface.breaks(before, set(interface.python_facts("f", later)))) == is_broken


def test_a_new_symbol_needs_a_new_version_node():
    old = {"function tl_f@TENSORLIFT_1.0: void ()"}
    assert interface.breaks(old, old | {"function tl_g@TENSORLIFT_1.1: void ()"}) == []
    assert interface.breaks(old, old | {"function tl_g@TENSORLIFT_1.0: void ()"}) != []


def test_checksums_of_version_1_verify_and_find_damage(tmp_path):
    path = shutil.copy(SAMPLES / "checksums-1.safetensors", tmp_path)
    assert as_json("verify", path, "--require-checksums")["verified"] == 3
    state = tensorlift.load(path, "numpy", verify=True)
    assert state["digits"].tobytes() == b"123456789"
    assert state["empty"].shape == (0, 2)
    assert (state["blocks"] == np.arange(262_150) % 251).all()
    with open(path, "r+b") as file:
        file.seek(-12, 2)  # In the second block.
        file.write(b"\xff")
    assert list(as_json("verify", path, status=1)["damaged"]) == ["blocks"]


def stored_tunings():
    return sorted(as_json("tune", "--show")["tunings"], key=lambda each: each["engine"])


def test_a_store_of_schema_1_opens_whole_and_takes_more(cache):
    shutil.copy(SAMPLES / "store-1.sqlite", cache / "store.sqlite")
    assert stored_tunings() == [OTHER | {"origin": "imported"}, TUNING | {"origin": "local"}]
    assert as_json("tune", "--import", SAMPLES / "bundle-1.json") == {
        "taken": 1,
        "skipped": 2,
        "failed": 0,
    }
    command("tune", "--purge")
    with sqlite3.connect(cache / "store.sqlite") as database:
        left = database.execute("SELECT space, key, value FROM entries").fetchall()
    assert left == [("sample.kernels", b"gemm 4096", b"\x80\xff")]


def test_a_bundle_of_version_1_imports_whole():
    assert as_json("tune", "--import", SAMPLES / "bundle-1.json")["taken"] == 3
    assert stored_tunings() == [each | {"origin": "imported"} for each in (OTHER, TUNING)]
    assert as_json("tune", "--show")["ignored"] == 1  # The entry in hex.
