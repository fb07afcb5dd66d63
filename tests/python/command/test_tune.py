"""`tensorlift tune`, and loads beside a store that is out of order."""

import json
import os
import sqlite3
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import COMMAND, as_json, tensorlift

import tensorlift as package


def write_hollow(path, mib):
    size = mib << 20
    header = json.dumps({"t": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}})
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode())
    os.truncate(path, path.stat().st_size + size)
    return path


@pytest.fixture
def model(tmp_path):
    return write_hollow(tmp_path / "model.safetensors", 64)


def load(model, *flags):
    return as_json("load", model, "--cache=bypass", *flags)


def test_a_search_stores_its_winner_and_changes_no_file(tmp_path):
    model = write_hollow(tmp_path / "model.safetensors", 256)
    before = model.stat()
    result = as_json("tune", tmp_path, "--seconds=2")
    winner, *others = result["candidates"]
    assert sum(each["is_default"] for each in result["candidates"]) == 1
    assert len({(each["queue_depth"], each["request_size"]) for each in others}) > 3
    assert list(tmp_path.iterdir()) == [model]
    assert model.stat().st_mtime_ns == before.st_mtime_ns

    (stored,) = as_json("tune", "--show")["tunings"]
    assert (stored["key"], stored["origin"]) == (result["key"], "local")
    report = load(model)
    assert report["tuned"]
    for setting in ("engine", "request_size"):
        assert report[setting] == stored[setting] == winner[setting]
    assert not load(model, "--no-tune")["tuned"]
    assert as_json("doctor", model)["tuning"]["verdict"] == "good"


def test_a_bundle_tunes_another_machine_until_it_is_purged(model, tmp_path, monkeypatch):
    assert "winner" in tensorlift("tune", model, "--seconds=0.5").stdout
    assert list(tmp_path.iterdir()) == [model]
    bundle = tmp_path / "bundle.json"
    assert as_json("tune", "--export", bundle) == {"taken": 1, "skipped": 0, "failed": 0}
    store = as_json("tune", "--show")["store"]
    assert "store itself" in tensorlift("tune", "--export", store, status=1).stderr
    bundle.write_text(json.dumps(json.loads(bundle.read_text()), sort_keys=True, indent=2))
    monkeypatch.setenv("TENSORLIFT_CACHE", str(tmp_path / "other machine"))
    assert not load(model)["tuned"]
    assert as_json("tune", "--import", bundle) == {"taken": 1, "skipped": 0, "failed": 0}
    assert "0 taken, 1 skipped" in tensorlift("tune", "--import", bundle).stdout
    assert "imported" in tensorlift("tune", "--show").stdout
    assert load(model)["tuned"]
    assert as_json("tune", "--purge") == {"purged": 1}
    assert not load(model)["tuned"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "just one of"),
        ([".", "--show"], 2, "just one of"),
        ([".", "--seconds=1e9"], 2, "3600 seconds"),
        (["--show", "--all"], 2, "go with a PATH"),
        (["absent"], 1, "absent: cannot open"),
        ([__file__], 1, "test_tune.py"),
        (["/proc"], 1, "name a model"),
        (["--import", __file__], 1, "not a Tensorlift bundle"),
        (["--export", "/absent/bundle"], 1, "/absent/bundle: cannot create a file"),
    ],
)
def test_wrong_input_is_explained(words, status, message):
    assert message in tensorlift("tune", *words, status=status).stderr


def corrupt(store, monkeypatch):
    store.write_bytes(b"\xff" * 9000)


def locked(store, monkeypatch):
    database = sqlite3.connect(store, isolation_level=None)
    database.execute("BEGIN EXCLUSIVE")
    return database


def locked_for_writes(store, monkeypatch):
    database = sqlite3.connect(store, isolation_level=None)
    database.executescript("PRAGMA journal_mode = WAL; BEGIN IMMEDIATE")
    return database


def newer(store, monkeypatch):
    sqlite3.connect(store).execute("PRAGMA user_version = 99").connection.close()


def endless(store, monkeypatch):
    rows = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, i, i, i FROM n"
    )
    script = f"CREATE VIEW entries (space, key, value, origin) AS {rows}; PRAGMA user_version = 1"
    sqlite3.connect(store).executescript(script).connection.close()


def pipe(store, monkeypatch):
    os.mkfifo(store)


def pipe_for_a_journal(store, monkeypatch):
    newer(store, monkeypatch)
    os.mkfifo(f"{store}-journal")


def under_a_file(store, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_CACHE", __file__)


def homeless(store, monkeypatch):
    for name in ("TENSORLIFT_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (corrupt, "corrupt"),
        (locked, "locked"),
        (locked_for_writes, "locked"),
        (newer, "newer"),
        (endless, "corrupt"),
        (pipe, "not a regular file"),
        (pipe_for_a_journal, "not a regular file"),
        (under_a_file, "Not a directory"),
        (homeless, "no home folder"),
    ],
)
def test_a_store_out_of_order_fails_no_load(spoil, words, model, cache, monkeypatch):
    held = spoil(cache / "store.sqlite", monkeypatch)
    assert "store is out of order" in load(model)["reason"]
    finding = as_json("doctor", model)["store"]
    assert finding["verdict"] != "good"
    assert words in finding["detail"]
    small = write_hollow(model.with_name("small"), 32)
    assert "store" not in load(small)["reason"]
    if held:
        held.close()


def test_a_store_that_cannot_grow_fails_no_load(tmp_path):
    model = write_hollow(tmp_path / "large", 512)
    script = 'trap "" XFSZ; ulimit -f 0; exec "$0" load "$1" --cache=bypass'
    output = subprocess.check_output(["sh", "-c", script, COMMAND, model], text=True)
    assert "stored" not in output
    assert not load(model)["tuned"]


@pytest.mark.parametrize(("option", "words"), [("ro", "Read-only"), ("size=4k", "No space")])
def test_doctor_names_a_full_or_read_only_disk(option, words, model, cache):
    script = f'mount -t tmpfs -o {option} none "$0" && "$1" load "$2" >&2 && "$1" doctor --json'
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    output = subprocess.check_output(["unshare", "-rm", "sh", "-c", script, cache, COMMAND, model])
    assert words in json.loads(output)["store"]["detail"]


def test_python_explores_unless_it_is_told_not_to(cache):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        model = write_hollow(Path(folder) / "large", 512)
        if "local disk" not in as_json("doctor", model)["mount"]["detail"]:
            pytest.skip("/var/tmp is not on a local disk")
        package.load(model, "numpy", cache="bypass", tune=False)
        assert not any(cache.iterdir())
        package.load(model, "numpy", cache="bypass")
        assert load(model)["tuned"]
