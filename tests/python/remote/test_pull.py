"""Storing a remote model."""

import json
import subprocess
import threading
import time

import pytest
from faulty import INDEX, MIB, Request, Server, model_bytes, sharded_files, write_files
from support import COMMAND, as_json, content_digests, loaded_digests, tensorlift

import tensorlift as package

NAME = "model.safetensors"
LARGE = model_bytes(24)


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def test_each_layout_replaces_the_last_and_leaves_the_rest_of_the_folder(tmp_path):
    folder, mine = tmp_path / "new/folder", {}
    single = {NAME: model_bytes()}
    for files in (sharded_files(), sharded_files(seed=5), single, single, sharded_files()):
        with Server(files) as server:
            package.pull(server.url, folder)
        assert contents(folder) == files | mine
        mine = {"config.json": b"{}"}
        write_files(folder, mine)


def test_files_keep_their_own_names(tmp_path):
    files = sharded_files()
    files["unet.safetensors.index.json"] = files.pop(INDEX)
    lone = {"style one.safetensors": model_bytes(1), "1234": model_bytes(2)}
    with Server(files | lone) as server:
        for name in ("unet.safetensors.index.json", *lone):
            tensorlift("pull", f"{server.url}/{name}", tmp_path)
    lone["1234.safetensors"] = lone.pop("1234")
    assert contents(tmp_path) == files | lone


@pytest.mark.parametrize("name", [".profile", "config.json", "below/a.safetensors", NAME])
def test_a_server_cannot_choose_an_unfit_name(name, tmp_path):
    files = sharded_files([name, "b.safetensors"])
    with Server(files) as server:
        tensorlift("pull", f"{server.url}/{INDEX}", tmp_path)
    shards = {f"model-0000{number}-of-00002.safetensors" for number in (1, 2)}
    assert set(contents(tmp_path)) == {INDEX, *shards}
    assert loaded_digests(tmp_path) == content_digests(files[name], files["b.safetensors"])


def kill_a_pull_halfway(server, folder):
    is_halfway = threading.Event()

    def behave(request):
        if request.first < 12 * MIB:
            return request.serve()
        is_halfway.set()
        return request.stall()

    server.behave = behave
    with subprocess.Popen([COMMAND, "pull", server.url, folder]) as process:
        try:
            assert is_halfway.wait(20)
            while max(path.stat().st_size for path in folder.glob(".*pull/*")) < 11 * MIB:
                time.sleep(0.01)
            other = tensorlift("pull", server.url, folder, status=1)
            assert "another pull" in other.stderr
        finally:
            process.kill()
    server.behave, server.sent = Request.serve, 0


@pytest.mark.parametrize("event", ["nothing", "damage", "change"])
def test_a_killed_pull_leaves_the_old_model_and_resumes(event, tmp_path):
    old = model_bytes(1, seed=9)
    write_files(tmp_path, {NAME: old})
    with Server({NAME: LARGE}) as server:
        kill_a_pull_halfway(server, tmp_path)
        assert loaded_digests(tmp_path) == content_digests(old)
        if event == "damage":
            with next(tmp_path.glob(".*pull/*.part")).open("r+b") as file:
                file.seek(5 * MIB + 77)
                file.write(bytes(4096))
        if event == "change":
            server.files[NAME] = model_bytes(24, seed=1)
        resumed = as_json("pull", server.url, tmp_path)["resumed_bytes"]
        assert resumed // MIB in {"nothing": (10, 11, 12), "damage": (5,), "change": (0,)}[event]
        assert server.sent < len(LARGE) - resumed + 8192
        assert contents(tmp_path) == server.files


def test_a_pull_from_elsewhere_clears_away_an_interrupted_one(tmp_path):
    with Server({NAME: LARGE}) as first, Server(sharded_files()) as second:
        kill_a_pull_halfway(first, tmp_path)
        tensorlift("pull", second.url, tmp_path)
        assert contents(tmp_path) == second.files


def test_a_failed_pull_keeps_the_shards_that_it_has(tmp_path):
    files = sharded_files()

    def behave(request):
        if "2-of" in request.name and request.first > MIB:
            time.sleep(0.3)
            return request.answer(403)
        return request.serve()

    with Server(files, behave) as server:
        assert "403" in tensorlift("pull", server.url, tmp_path, status=1).stderr
        assert set(contents(tmp_path)) == {".tensorlift-pull"}
        server.behave = Request.serve
        assert as_json("pull", server.url, tmp_path)["resumed_bytes"] >= 3 * MIB
    assert contents(tmp_path) == files


def test_what_would_break_the_folder_is_refused_before_any_download(tmp_path):
    files = sharded_files()
    write_files(tmp_path, files)
    with Server(sharded_files(seed=3)) as server:
        url = f"{server.url}/{next(iter(json.loads(files[INDEX])['weight_map'].values()))}"
        assert "one shard of" in tensorlift("pull", url, tmp_path, status=1).stderr
        assert server.sent <= 4096
    assert "takes a URL" in tensorlift("pull", tmp_path, tmp_path / "copy", status=2).stderr
    assert contents(tmp_path) == files
