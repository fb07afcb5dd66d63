"""What the Hub does, and its cache."""

import os
import threading
import time
from pathlib import Path

import pytest
from faulty import MIB, interrupt_a_load, model_bytes, read_files, sharded_files, write_files
from stores import Hub
from support import as_json, content_digests, loaded_digests, python, tensorlift

import tensorlift as package

URL = "hf://me/it"
FILES = sharded_files() | {"config.json": b"{}", "below/vocab.txt": b"a b"}
SHARDS = list(FILES)[:2]
DIGESTS = content_digests(*map(FILES.get, SHARDS))


@pytest.fixture
def hub(monkeypatch):
    with Hub(FILES) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def failure(*words):
    return tensorlift(*words, status=1).stderr


def test_each_file_is_resolved_once_and_without_a_range(hub):
    assert loaded_digests(URL, ["--request-size=64KiB"]) == DIGESTS
    assert [sum(name in path for path in hub.resolves()) for name in SHARDS] == [1, 1]
    assert len(hub.cdn.requests) > 90


@pytest.mark.parametrize("kind", ["models", "datasets", "spaces", "kernels", "buckets"])
def test_every_type_of_repository_is_read(hub, kind):
    hub.repository = f"{kind}/me/it".removeprefix("models/")
    hub.files = {f"a b/{name}": content for name, content in FILES.items()}
    assert loaded_digests(f"hf://{kind}/me/it/a b") == DIGESTS
    path = package.fetch(f"hf://{kind}/me/it/a b/")
    assert read_files(path) == FILES
    assert (f"/{kind}--me--it/snapshots/{hub.commit}/a b" in path) == (kind != "buckets")


@pytest.mark.parametrize("url", ["hf://buckets/me/it@main", "hf://me/it@a%2F..%2F..%2Fb"])
def test_a_revision_that_cannot_be_is_refused(url):
    assert "revision" in failure("load", url)


def test_the_hub_s_own_words_for_a_refusal_are_shown(hub):
    headers = {
        "X-Error-Code": "GatedRepo",
        "X-Error-Message": "Visit the page to ask\x1b for access.",
    }
    hub.intercept = lambda request: request.answer(403, headers=headers)
    assert '(GatedRepo): "Visit the page to ask\\x1b for access."' in failure("load", URL)


def limit_the_rate(hub, seconds):
    ends = time.monotonic() + seconds

    def intercept(request):
        limit = {"RateLimit": f'"resolvers";r=0;t={int(ends - time.monotonic()) + 1}'}
        is_limited = SHARDS[1] in request.name and time.monotonic() < ends
        return is_limited and request.answer(429, headers=limit)

    hub.intercept = intercept


@pytest.mark.slow
def test_a_limit_on_the_rate_is_waited_for_visibly(hub, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")
    limit_the_rate(hub, 4.5)
    said = tensorlift("load", URL).stderr
    assert said.count("waits for 5 s; the limit is higher with HF_TOKEN") == 1
    assert sum(SHARDS[1] in path for path in hub.resolves()) == 2


def test_ctrl_c_ends_the_wait_for_a_limit(hub):
    limit_the_rate(hub, 300)
    interrupt_a_load(URL, lambda process: "HF_TOKEN" in process.stderr.readline())


def test_a_limit_that_would_take_too_long_is_an_error(hub, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")
    limit_the_rate(hub, 86400)
    assert "429; the limit is higher with HF_TOKEN" in failure("load", URL)


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"HUGGING_FACE_HUB_TOKEN": "old"}, "Bearer old"),
        ({"HUGGING_FACE_HUB_TOKEN": "old", "HF_TOKEN": "new"}, "Bearer new"),
        ({"HF_HOME": "~/hf"}, "Bearer stored"),
        ({"HF_HOME": "~/hf", "HF_TOKEN": "new", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"}, None),
        ({"HF_TOKEN": "new", "TENSORLIFT_CREDENTIALS": "none"}, None),
    ],
)
def test_the_token_comes_from_where_the_hub_s_client_takes_it(
    hub, settings, sent, tmp_path, monkeypatch
):
    monkeypatch.delenv("HF_TOKEN_PATH")
    write_files(tmp_path, {"hf/token": b"stored\n"})
    tensorlift("inspect", URL, env=os.environ | {"HOME": str(tmp_path)} | settings)
    assert {headers["Authorization"] for *_, headers in hub.requests} == {sent}
    assert {headers["Authorization"] for *_, headers in hub.cdn.requests} == {None}


@pytest.mark.parametrize(
    ("settings", "folder"),
    [
        ({"HF_HOME": "~/hf"}, "hf/hub"),
        ({"HF_HUB_CACHE": "~/a", "HF_HOME": "/b"}, "a"),
        ({}, ".cache/huggingface/hub"),
    ],
)
def test_the_cache_is_where_the_hub_s_client_has_it(hub, settings, folder, tmp_path, monkeypatch):
    for name in ("HF_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    printed = tensorlift("pull", URL, env=os.environ | {"HOME": str(tmp_path)} | settings).stdout
    assert printed == f"{tmp_path}/{folder}/models--me--it/snapshots/{hub.commit}\n"


def test_huggingface_hub_accepts_the_cache_that_is_filled(hub):
    path = package.fetch(URL)
    assert read_files(path) == FILES
    sent = hub.sent + hub.cdn.sent
    python(f"""
        import huggingface_hub as hub
        assert hub.snapshot_download("me/it", local_files_only=True) == "{path}"
        assert hub.snapshot_download("me/it") == "{path}"
        cache = hub.scan_cache_dir()
        [repository] = cache.repos
        assert not cache.warnings and list(repository.refs) == ["main"]
        assert repository.size_on_disk == {sum(map(len, FILES.values()))}
    """)
    assert hub.sent + hub.cdn.sent == sent
    assert len(os.listdir(Path(path).parents[1] / "blobs")) == len(FILES)


def test_what_huggingface_hub_downloaded_is_read_from_its_cache(hub, tmp_path):
    python('import huggingface_hub; huggingface_hub.snapshot_download("me/it")')
    hub.sent = hub.cdn.sent = 0
    for engine in ("auto", "map", "http"):
        assert loaded_digests(URL, [f"--engine={engine}"]) == DIGESTS
    assert loaded_digests(f"{URL}/{SHARDS[0]}") == content_digests(FILES[SHARDS[0]])
    assert "cache" in as_json("doctor", URL)["model"]["detail"]
    tensorlift("pull", URL, tmp_path)
    assert read_files(tmp_path) == read_files(package.fetch(URL)) == FILES
    assert hub.sent + hub.cdn.sent == 0


def test_a_new_commit_is_read_and_only_its_new_shard_moves(hub):
    old = package.fetch(URL)
    hub.files[SHARDS[1]] = model_bytes(3, 9, "1.")
    for read in (lambda: loaded_digests(URL), lambda: loaded_digests(package.fetch(URL))):
        hub.cdn.sent = 0
        assert read() == content_digests(*map(hub.files.get, SHARDS))
        assert 3 * MIB <= hub.cdn.sent < 3.1 * MIB
    assert read_files(old) == FILES
    assert (Path(old).parents[1] / "refs/main").read_text() == hub.commit


def test_offline_no_request_is_sent(hub, monkeypatch):
    path = package.fetch(URL)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.requests.clear()
    assert loaded_digests(URL) == loaded_digests(f"{URL}@{hub.commit}/") == DIGESTS
    assert package.fetch(URL) == path
    (Path(path) / SHARDS[0]).unlink()
    for url in (URL, "hf://me/other", f"{URL}@branch", f"{URL}/x.safetensors", "hf://buckets/a/b"):
        assert "HF_HUB_OFFLINE" in failure("load", url)
    assert hub.requests == []


def test_when_the_hub_is_down_the_cached_commit_serves_with_a_warning(hub):
    package.fetch(URL)
    hub.intercept = lambda request: request.answer(503)
    report = as_json("load", URL, "--sha256")
    assert report["sha256"] == DIGESTS
    assert f"the cached commit {hub.commit} is read" in report["warnings"][0]
    hub.intercept = lambda request: request.answer(401)
    assert "access denied" in failure("load", URL)


@pytest.mark.parametrize("is_mirror", [False, True])
@pytest.mark.parametrize("name", [SHARDS[1], "tokenizer.json"])
def test_a_download_with_another_digest_is_not_kept(hub, name, is_mirror, tmp_path):
    hub.files["tokenizer.json"] = bytes(200_000)
    content = hub.files[name]
    damaged = content[:-9] + b"!" + content[-8:]
    if is_mirror:  # It has the digest only in its listing.
        headers = {"ETag": '"a"', "X-Repo-Commit": hub.commit}
        hub.intercept = lambda r: r.name.endswith(name) and r.send_file(damaged, headers)
    else:
        hub.cdn.intercept = lambda r: r.name == hub.digest(content) and r.send_file(damaged, {})
    assert f"{name}: the download has the SHA-256" in failure("pull", URL, tmp_path)
    assert f"{name}: the download has the SHA-256" in failure("pull", URL)
    assert not list(tmp_path.glob("[!.]*"))
    hub.intercept = hub.cdn.intercept = lambda request: False
    tensorlift("pull", URL, tmp_path)
    assert read_files(tmp_path) == read_files(package.fetch(URL)) == hub.files


def test_a_folder_from_another_tool_is_known_by_its_digests(hub, tmp_path):
    write_files(tmp_path, FILES | {SHARDS[0]: model_bytes(3, 7, "0.")})
    assert as_json("pull", URL, tmp_path)["resumed_bytes"] == len(FILES[SHARDS[1]])
    assert read_files(tmp_path) == FILES


def test_a_fetch_waits_for_the_lock_of_huggingface_hub(hub):
    filelock = pytest.importorskip("filelock")
    digest = hub.digest(FILES[SHARDS[0]])
    cache = Path(os.environ["HF_HUB_CACHE"])
    with filelock.FileLock(cache / f".locks/models--me--it/{digest}.lock"):
        fetching = threading.Thread(target=package.fetch, args=[URL])
        fetching.start()
        fetching.join(0.5)
        assert fetching.is_alive()
        write_files(cache, {"whole": FILES[SHARDS[0]]})
        (cache / "whole").rename(cache / f"models--me--it/blobs/{digest}")
    fetching.join()
    assert hub.cdn.sent < 3.1 * MIB


def test_a_repository_s_name_without_a_scheme_gets_a_hint(tmp_path):
    said = tensorlift("pull", "me/it", "out", status=1, cwd=tmp_path).stderr
    assert "write hf://me/it" in said
    assert "hf://" not in tensorlift("load", "me/it.safetensors", status=1, cwd=tmp_path).stderr
