"""One copy for each machine, in Tensorlift's own cache; and pulls that move only what changed."""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from faulty import INDEX, MIB, Request, Server, model_bytes, read_files, sharded_files, write_files
from support import COMMAND, as_json, content_digests, loaded_digests, tensorlift

import tensorlift as package

NAME = "model.safetensors"
FILES = sharded_files() | {"config.json": b"{}"}
SECOND = "model-2-of-2.safetensors"


def cached_urls():
    return [model["url"].rpartition("/")[2] for model in as_json("cache")["models"]]


def test_the_path_opens_as_the_url_did(cache, tmp_path):
    with Server(FILES) as server:
        folder = package.fetch(server.url)
        assert Path(folder).is_relative_to(cache)
        assert read_files(folder) == FILES
        assert package.fetch(f"{server.url}/{INDEX}") == f"{folder}/{INDEX}"
        assert Path(package.fetch(f"{server.url}/{SECOND}")).read_bytes() == FILES[SECOND]
        assert set(os.listdir(package.fetch(server.url, weights_only=True))) == {*FILES} - {
            "config.json"
        }
        assert server.sent < 6.1 * MIB
    assert package.fetch(folder) == pickle.loads(pickle.dumps(folder)) == folder


def test_eight_processes_download_it_once():
    files = {NAME: model_bytes(24), "tokenizer.json": bytes(MIB)}
    with Server(files) as server:
        pulls = [
            subprocess.Popen([COMMAND, "pull", server.url], stdout=subprocess.PIPE)
            for _ in range(8)
        ]
        [path] = {pull.communicate(timeout=60)[0].decode().strip() for pull in pulls}
        assert server.sent < 25.2 * MIB
    assert read_files(path) == files


def test_one_that_dies_is_taken_over_where_it_stopped(cache):
    content, is_halfway = model_bytes(24), threading.Event()

    def behave(request):
        if request.first < 12 * MIB:
            return request.serve()
        is_halfway.set()
        return request.stall()

    with (
        Server({NAME: content}, behave) as server,
        subprocess.Popen([COMMAND, "pull", server.url]) as first,
    ):
        assert is_halfway.wait(20)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([COMMAND, "pull", server.url], **pipes) as second:
            try:
                assert "another process is downloading" in second.stderr.readline()
                assert [model["removed"] for model in as_json("cache", "--clear")["models"]] == [
                    False
                ]
                server.behave, server.sent = Request.serve, 0
            finally:
                first.kill()
            assert read_files(second.communicate(timeout=20)[0].strip()) == {NAME: content}
        assert server.sent < 15 * MIB


@pytest.mark.parametrize("has_folder", [True, False])
def test_a_second_pull_moves_only_the_shards_that_changed(has_folder, tmp_path):
    with Server(dict(FILES)) as server:

        def pull():
            server.sent = 0
            path = Path(as_json("pull", server.url, *[tmp_path] * has_folder)["path"])
            assert read_files(path) == server.files
            return server.sent // MIB, {file.name: file.stat().st_ino for file in path.iterdir()}

        _, inodes = pull()
        assert pull() == (0, inodes)
        server.files[SECOND] = model_bytes(3, 9, "1.")
        assert pull()[0] == 3
        assert pull()[0] == 0


@pytest.mark.filterwarnings("error")
def test_a_shard_that_was_changed_in_the_folder_is_pulled_again(tmp_path):
    with Server(FILES) as server:
        package.pull(server.url, tmp_path)
        with (tmp_path / SECOND).open("r+b") as file:
            file.seek(MIB)
            file.write(b"edited")
        package.pull(server.url, tmp_path)
        (tmp_path / INDEX).unlink()
        write_files(tmp_path, {NAME: model_bytes(1)})
        package.pull(server.url, tmp_path)
        assert server.sent < 9.1 * MIB
    assert read_files(tmp_path) == FILES


def test_a_server_that_shows_no_changes_is_never_taken_for_unchanged(tmp_path):
    def behave(request):
        status, body, headers = request.honest()
        request.answer(status, body, {k: v for k, v in headers.items() if k != "ETag"})

    with Server({}, behave) as server:
        for seed in (1, 2):
            server.files[NAME] = model_bytes(1, seed)
            package.pull(server.url, tmp_path)
            assert read_files(tmp_path) == read_files(package.fetch(server.url)) == server.files


@pytest.fixture
def models(monkeypatch):
    """Serve a, b, c and d, of which the cache has room for two."""
    monkeypatch.setenv("TENSORLIFT_CACHE_SIZE", "5MB")
    with Server({f"{name}/{NAME}": model_bytes(2, ord(name)) for name in "abcd"}) as server:
        yield server


def test_the_least_recently_used_model_is_evicted(models, cache):
    for name in "abac":
        assert as_json("pull", f"{models.url}/{name}")["warnings"] == []
    assert cached_urls() == ["a", "c"]
    assert "last fetched" in tensorlift("cache").stdout
    tensorlift("cache", "--clear", f"{models.url}/a/")
    assert cached_urls() == ["c"]
    assert "removed" in tensorlift("cache", "--clear").stdout
    assert read_files(cache) == {}


def test_an_old_version_goes_without_the_files_that_a_new_one_shares(monkeypatch):
    monkeypatch.setenv("TENSORLIFT_CACHE_SIZE", "8MB")
    with Server(dict(FILES)) as server:
        old = as_json("pull", server.url)["path"]
        server.files[SECOND], server.sent = model_bytes(3, 9, "1."), 0
        new = as_json("pull", server.url)["path"]
        assert (read_files(new), server.sent // MIB) == (server.files, 3)
    assert not os.path.exists(old)
    assert len(os.listdir(Path(new).parents[1] / "blobs")) == len(FILES)


def test_nothing_in_use_is_evicted(models):
    held = package.fetch(f"{models.url}/a")
    path = as_json("pull", f"{models.url}/b")["path"]
    script = f"import tensorlift; state = tensorlift.load('{path}', 'numpy', engine='map')"
    script += "; print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as mapper:
        mapper.stdout.readline()
        assert "over the limit of 5MB" in as_json("pull", f"{models.url}/c")["warnings"][0]
        assert "What is in use stays" in tensorlift("cache", "--clear").stdout
        assert cached_urls() == ["a", "b"]
        assert loaded_digests(held) == content_digests(models.files[f"a/{NAME}"])
        mapper.communicate(b"\n")
    del held
    tensorlift("cache", "--clear")
    assert cached_urls() == []


def test_the_cache_keeps_no_secret_of_a_url(cache):
    with Server(FILES) as server:
        package.fetch(server.url.replace("://", "://me:hush@") + "/?key=hush")
    assert not any(
        b"hush" in name.encode() + content for name, content in read_files(cache).items()
    )


def test_a_limit_that_is_no_size_is_refused(models, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_CACHE_SIZE", "plenty")
    with pytest.raises(ValueError, match="TENSORLIFT_CACHE_SIZE"):
        package.fetch(f"{models.url}/a")


def test_progress_can_cancel_and_ends_at_its_total():
    def cancel(done, total):
        raise KeyboardInterrupt

    with Server(FILES) as server:
        with pytest.raises(KeyboardInterrupt):
            package.fetch(server.url, progress=cancel)
        reports = []
        package.fetch(server.url, progress=lambda *numbers: reports.append(numbers))
    assert reports == sorted(reports)
    assert reports[-1] == (sum(map(len, FILES.values())),) * 2


def test_tensors_that_a_file_does_not_align_are_shared_too(tmp_path):
    header = b'{"a":{"dtype":"F32","shape":[4096],"data_offsets":[0,16384]}}'
    assert len(header) % 4
    path = tmp_path / NAME
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(16384))
    with pytest.warns(UserWarning, match="unaligned_views=True"):
        package.load(path, "numpy", engine="map")
    loaded = package.load(path, "numpy", engine="map", unaligned_views=True)["a"]
    with path.open("r+b") as file:
        file.seek(8 + len(header))
        file.write(b"\0\0\x80?")
    assert loaded.sum() == 1
