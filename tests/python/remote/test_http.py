"""The client, against a server that misbehaves."""

import base64
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from faulty import (
    INDEX,
    MIB,
    Request,
    Server,
    interrupt_a_load,
    model_bytes,
    sharded_files,
    write_files,
)
from safetensors.numpy import load, save
from support import as_json, content_digests, loaded_digests, peak_memory, tensorlift

import tensorlift as package

NAME = "model.safetensors"
CONTENT = model_bytes()
DIGESTS = content_digests(CONTENT)


def failure(*words):
    return tensorlift(*words, status=1).stderr


def test_every_command_takes_a_url(tmp_path):
    local = write_files(tmp_path, {NAME: CONTENT}) / NAME
    with Server({NAME: CONTENT}) as server:
        url = f"{server.url}/{NAME}"
        report = as_json("load", url, "--sha256")
        assert (report["engine"], report["transport"]) == ("http", "http")
        assert report["sha256"] == DIGESTS
        for words in (["inspect"], ["hash"], ["metadata"], ["verify"], ["diff", local]):
            assert as_json(*words, url) == as_json(*words, local)
        tensorlift("convert", url, tmp_path / "copy.safetensors")
        assert (tmp_path / "copy.safetensors").read_bytes() == CONTENT
        assert as_json("doctor", url)["model"]["verdict"] == "good"
        assert "does not read URLs" in failure("load", url, "--engine=map")
        assert "does not read local files" in failure("load", local, "--engine=http")
        for words in (["tune", url], ["convert", local, url], ["metadata", url, "--write"]):
            assert "URL" in tensorlift(*words, status=None, cwd=tmp_path).stderr
    assert {path.name for path in tmp_path.iterdir()} == {NAME, "copy.safetensors"}


def test_python_takes_a_url():
    expected = load(CONTENT)["large"]
    with Server({NAME: CONTENT}) as server:
        url = server.url
        assert np.array_equal(package.load(url, "numpy")["large"], expected)
        assert np.array_equal(dict(package.stream(url, framework="numpy"))["large"], expected)
        part = package.load(url, "numpy", dtype="F16", slices={"large": np.s_[5::3]})["large"]
        assert np.array_equal(part, expected[5::3].astype(np.float16))
        with package.safe_open(f"{url}/{NAME}", "pt") as file:
            before = len(server.requests)
            for start in range(10):
                assert file.get_slice("large")[start : start + 1].item() == expected[start]
            assert len({client for *_, client in server.requests[before:]}) == 1
        with pytest.raises(FileNotFoundError, match="404"):
            package.inspect(f"{url}/other.safetensors")


@pytest.mark.parametrize("path", ["a b/", "a%20b", f"a b/{INDEX}"])
def test_a_folder_is_probed_and_names_stay_text(path):
    files = sharded_files(["é #1?.safetensors", "./below//50%.safetensors"])
    digests = content_digests(*list(files.values())[:2])
    files["below/50%.safetensors"] = files.pop("./below//50%.safetensors")
    with Server({f"a b/{name}": content for name, content in files.items()}) as server:
        assert loaded_digests(f"{server.url}/{path}?pass=word") == digests
        assert all(path.endswith("?pass=word") for path, *_ in server.requests)


def test_what_is_no_model_gets_its_own_cause():
    files = sharded_files() | {"page": b"<!DOCTYPE html><html>", "empty.safetensors": b""}
    del files["model-2-of-2.safetensors"]
    with Server(files) as server:
        assert "model-2-of-2.safetensors: not found" in failure("load", server.url)
        assert "HTML" in failure("load", f"{server.url}/page")
        assert "empty" in failure("load", f"{server.url}/empty.safetensors")
        assert f"nor is there a {INDEX}" in failure("load", f"{server.url}/nothing")


def test_inspect_fetches_headers_only():
    content = save({f"tensor {i}": np.zeros(999) for i in range(999)})
    with Server({NAME: content}) as server:
        assert len(as_json("inspect", f"{server.url}/{NAME}")) == 999
        assert server.sent == 8 + int.from_bytes(content[:8], "little")


def test_ranges_go_out_at_once_and_share_connections():
    together = threading.Barrier(8)

    def behave(request):
        if request.is_for_tensors and next(arrivals) < 8:
            together.wait(20)
        request.serve()

    arrivals = itertools.count()
    with Server({NAME: CONTENT}, behave) as server:
        assert loaded_digests(server.url, ["--request-size=64KiB", "--queue-depth=8"]) == DIGESTS
        assert not together.broken
        assert len(server.requests) > 90
        assert len({client for *_, client in server.requests}) <= 8


def wrong_length(request):
    status, body, headers = request.honest()
    request.answer(status, body[1:], headers)


def chunked(change):
    def behave(request):
        status, body, headers = request.honest()
        request.answer(status, change(body), headers, -1)

    return behave


def wrong_range(request):
    request.first += 1
    request.serve()


FAULTS = {
    "the connection was cut": Request.reset,
    "answers 429": lambda request: request.answer(429, b"slow down"),
    "answers 503": lambda request: request.answer(503, b"x" * 200_000),
    "length contradicts": wrong_length,
    "less than it announces": chunked(lambda body: body[1:]),
    "more than it announces": chunked(lambda body: b"!" + body),
    "another range": wrong_range,
    "stalls": Request.stall,
}


@pytest.mark.parametrize("fault", [*FAULTS.values(), Request.send_half])
def test_a_passing_fault_is_retried(fault, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")
    with Server(
        {NAME: CONTENT}, lambda r: fault(r) if r.number in (1, 4, 5) else r.serve()
    ) as server:
        assert loaded_digests(server.url) == DIGESTS


@pytest.mark.slow
def test_a_lasting_fault_is_an_error_within_a_bound(monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")

    def behave(request):
        (FAULTS[request.name.split("/")[0]] if request.is_for_tensors else Request.serve)(request)

    with Server({f"{cause}/{NAME}": CONTENT for cause in FAULTS}, behave) as server:
        started = time.monotonic()
        messages = in_parallel(lambda cause: failure("load", f"{server.url}/{cause}/"), FAULTS)
        assert time.monotonic() - started < 30
        for cause, message in zip(FAULTS, messages, strict=True):
            assert cause in message.split(NAME)[1]
            assert "gave up after" in message


def in_parallel(function, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items))


def test_retry_after_is_honoured():
    times = []

    def behave(request):
        times.append(time.monotonic())
        request.answer(429, headers={"Retry-After": "1"}) if len(times) == 1 else request.serve()

    with Server({NAME: CONTENT}, behave) as server:
        tensorlift("inspect", server.url)
        assert times[1] - times[0] >= 1


def test_a_server_that_takes_few_requests_at_once_still_serves_the_load():
    slots = threading.Semaphore(2)

    def behave(request):
        if not slots.acquire(blocking=False):
            return request.answer(429)
        time.sleep(0.005)
        slots.release()
        return request.serve()

    with Server({NAME: CONTENT}, behave) as server:
        flags = ["--request-size=16KiB", "--threads=2"]
        assert loaded_digests(server.url, flags) == DIGESTS
        assert len(server.requests) < 2 * len(CONTENT) / (16 << 10)


@pytest.mark.parametrize("flags", [[], ["--budget=2MB"]])
@pytest.mark.slow
def test_our_own_idle_connections_do_not_shut_us_out(flags):
    files = sharded_files([f"{number}.safetensors" for number in range(4)])
    slots = threading.Semaphore(1)

    class OneAtATime(Request):
        def handle(self):
            if slots.acquire(blocking=False):
                try:
                    super().handle()
                finally:
                    slots.release()

    with Server(files) as server:
        server.RequestHandlerClass = OneAtATime
        digests = loaded_digests(server.url, ["--threads=3", "--only=[01].*", *flags])
        assert digests == content_digests(*list(files.values())[:2])


@pytest.mark.slow
def test_a_slow_answer_keeps_the_refused_requests_retrying(monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")
    slot, slow = threading.Lock(), iter([True])

    def behave(request):
        status, body, headers = request.honest()
        if not request.is_for_tensors or not next(slow, False):
            return request.answer(503) if slot.locked() else request.serve()
        with slot:
            request.answer(status, b"", headers, len(body))
            for at in range(0, 80 * 4096, 4096):
                request.wfile.write(body[at : at + 4096])
                time.sleep(0.06)
        return request.wfile.write(body[at + 4096 :])

    with Server({NAME: CONTENT}, behave) as server:
        assert loaded_digests(server.url, ["--threads=2"]) == DIGESTS


def test_a_server_that_shortens_ranges_works():
    def behave(request):
        request.end = min(request.end, request.first + 100_001)
        request.serve()

    with Server({NAME: CONTENT}, behave) as server:
        assert loaded_digests(server.url) == DIGESTS


@pytest.mark.parametrize("length", [None, -1])
def test_a_server_that_ignores_ranges_is_read_in_order(length, tmp_path):
    files = sharded_files()
    digests = content_digests(*list(files.values())[:2])
    with Server(files, lambda r: r.answer(*r.honest(whole=True), length)) as server:
        report = as_json("load", server.url, "--sha256", "--request-size=64KiB")
        assert report["sha256"] == digests
        assert "ignores ranges" in report["reason"]
        assert len(server.requests) <= 9
        assert loaded_digests(server.url, ["--budget=1MB"]) == digests
        tensorlift("pull", server.url, tmp_path)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_a_range_that_is_ignored_now_and_then_works():
    with Server({NAME: CONTENT}, lambda r: r.answer(*r.honest(r.number % 3 == 0))) as server:
        assert loaded_digests(server.url) == DIGESTS


@pytest.mark.parametrize("words", [["load"], ["load", "--budget=100MB"], ["hash"]])
@pytest.mark.parametrize("successor", [model_bytes(seed=1), CONTENT + b" ", None], ids=range(3))
def test_an_object_that_changes_is_an_error(words, successor):
    def behave(request):
        if request.number == 4:
            request.server.files[NAME] = successor
        request.serve()

    with Server({NAME: CONTENT}, behave) as server:
        assert "after it was opened" in failure(*words, server.url)


@pytest.mark.parametrize("flags", [[], ["--budget=100MB"]])
def test_a_file_that_is_overwritten_while_it_is_sent_is_an_error(flags):
    def behave(request):
        status, body, headers = request.honest()
        if request.is_for_tensors:
            request.server.files[NAME] = model_bytes(seed=1)
            body = body[:999] + request.honest()[1][999:]
        request.answer(status, body, headers)

    with Server({NAME: CONTENT}, behave) as server:
        assert "modified" in failure("load", server.url, "--only=middling", *flags)


TAG, WEAK_TAG = {"ETag": '"1"'}, {"ETag": 'W/"1"'}
DATE, LATER = ({"Last-Modified": f"Mon, 01 Jan 2024 00:00:0{i} GMT"} for i in (0, 1))


def with_validators(choose):
    def behave(request):
        status, body, headers = request.honest()
        del headers["ETag"]
        request.answer(status, body, headers | choose(request))

    return behave


@pytest.mark.slow
def test_a_change_that_the_validators_do_not_rule_out_is_an_error():
    cases = {
        "tag dropped": (TAG, {}),
        "tag emptied": (TAG, {"ETag": ""}),
        "date dropped": (DATE, {}),
        "both dropped": (TAG | DATE, {}),
        "tag dropped, date moved": (TAG | DATE, LATER),
        "date for tag": (TAG, LATER),
        "tag for date": (DATE, TAG),
        "tag appears": ({}, TAG),
        "date appears": ({}, LATER),
        "weak tag kept, date moved": (WEAK_TAG | DATE, WEAK_TAG | LATER),
        "tag weakened, date moved": (TAG | DATE, WEAK_TAG | LATER),
        "long tag": tuple({"ETag": f'"{"x" * 400}{i}"'} for i in (1, 2)),
    }
    successor = model_bytes(seed=1)

    def outcome(case):
        def choose(request):
            request.server.files[NAME] = successor
            return cases[case][request.number > 1]

        with Server({NAME: CONTENT}, with_validators(choose)) as server:
            result = tensorlift("load", f"{server.url}/{NAME}", status=None)
        return result.returncode, NAME in result.stderr, "after it was opened" in result.stderr

    outcomes = dict(zip(cases, in_parallel(outcome, cases), strict=True))
    assert outcomes == dict.fromkeys(cases, (1, True, True))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ({}, {}),
        (TAG, WEAK_TAG),
        (WEAK_TAG | DATE, TAG | DATE),
        (TAG | DATE, TAG | LATER),
        (TAG | DATE, TAG),
        (TAG | DATE, DATE),
        (DATE, TAG | DATE),
    ],
)
def test_what_caches_and_mirrors_do_to_validators_is_no_change(first, later):
    with Server(
        {NAME: CONTENT}, with_validators(lambda r: later if r.number > 1 else first)
    ) as server:
        assert loaded_digests(f"{server.url}/{NAME}") == DIGESTS


def test_an_answer_with_no_validator_is_asked_for_again_and_not_used():
    def behave(request):
        status, body, headers = request.honest()
        if request.number in (2, 3, 5):
            body = bytes(len(body))
            del headers["ETag"]
        request.answer(status, body, headers)

    with Server({NAME: CONTENT}, behave) as server:
        assert loaded_digests(f"{server.url}/{NAME}") == DIGESTS


def test_a_compressed_answer_is_refused():
    with Server({NAME: CONTENT}, lambda r: r.serve(Content_Encoding="gzip")) as server:
        assert "compressed" in failure("load", server.url)


def authorizations(server):
    return {headers["Authorization"] for _, headers, _ in server.requests}


def test_the_token_goes_to_listed_peers_alone(monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TOKEN", "hush")
    with Server({NAME: CONTENT}) as listed, Server({NAME: CONTENT}) as other:
        peers = f"{other.url}0, https{other.url[4:]},{listed.url.upper()}/any/path"
        monkeypatch.setenv("TENSORLIFT_PEERS", peers)
        for server in (listed, other):
            tensorlift("load", server.url)
        assert (authorizations(listed), authorizations(other)) == ({"Bearer hush"}, {None})
        monkeypatch.setenv("TENSORLIFT_TOKEN", "hush\r\nX-More: 1")
        assert "hush" not in failure("load", listed.url)


@pytest.mark.parametrize("kind", ["user", "peer", "hub", "s3"])
def test_credentials_stay_at_home_and_out_of_messages(kind, monkeypatch):
    def at_home(request):
        if request.name.startswith("near"):
            return request.answer(302, headers={"Location": f"{away.url}/{NAME}?signed=hush"})
        if request.name == NAME and request.path.endswith("back"):
            return request.serve()
        return request.answer(307, headers={"Location": "/near"})

    with Server({NAME: CONTENT}, at_home) as home, Server({NAME: CONTENT}) as away:
        settings = {"TENSORLIFT_PEERS": f"{home.url},{away.url}", "AWS_ACCESS_KEY_ID": "hush"}
        settings |= dict.fromkeys(["HF_ENDPOINT", "AWS_ENDPOINT_URL"], home.url)
        secrets = ["TENSORLIFT_TOKEN", "HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
        for name, value in (settings | dict.fromkeys(secrets, "hush")).items():
            monkeypatch.setenv(name, value)
        user = home.url.replace("://", "://me:hush@")
        url = {"user": user, "peer": home.url, "hub": "hf://a/b", "s3": "s3://a/"}[kind]
        assert loaded_digests(url) == DIGESTS
        assert None not in authorizations(home)
        assert len(home.requests) == 4  # Two hops each for the file, and for an index beside it.
        assert authorizations(away) == {None}
        assert not any("hush" in str(headers) for _, headers, _ in away.requests)
        away.behave = lambda r: r.answer(302, headers={"Location": f"{home.url}/{NAME}?back"})
        tensorlift("inspect", url)
        assert home.requests[-1][1]["Authorization"] is None
        away.behave = lambda request: request.answer(403, b"<Code>Denied</Code> hush")
        message = failure("load", url)
        assert "403 (Denied)" in message
        assert "hush" not in message


def test_no_output_shows_the_secrets_of_a_url(tmp_path):
    with Server({NAME: CONTENT}) as server:
        url = server.url.replace("://", "://me:hush%21@") + f"/{NAME}?key=hush#hush"
        broken = [
            "http://me:hush/hush@127.0.0.1:1/a?hush",
            "ftp://me:hush@127.0.0.1/",
            "s3://a:hush@b/",
        ]
        commands = [[name, url] for name in ("inspect", "verify", "metadata", "doctor", "tune")]
        commands += [["metadata", url, url + "2", "--json"], ["pull", url, url]]
        commands += [["load", url, "--only=none"], *(["load", each] for each in broken)]
        commands += [["load", url, url], [url], ["load", " " + url], ["load", Path(url)]]
        for words in commands:
            result = tensorlift(*words, status=None, cwd=tmp_path)
            assert result.stdout + result.stderr
            assert "hush" not in result.stdout + result.stderr
        assert authorizations(server) == {"Basic " + base64.b64encode(b"me:hush!").decode()}


def test_an_expired_redirect_is_asked_for_again():
    def behave(request):
        era = str(int(request.number > 3))
        if "?" not in request.path:
            return request.answer(302, headers={"Location": f"/{NAME}?{era}"})
        return request.serve() if request.path.endswith(era) else request.answer(403)

    with Server({NAME: CONTENT}, behave) as server:
        assert loaded_digests(server.url) == DIGESTS


@pytest.mark.parametrize(
    ("target", "cause"),
    [("/again", "more than 10"), (f"file://{__file__}", "no http or https")],
    ids=["loop", "file"],
)
def test_a_redirect_to_nowhere_is_refused(target, cause):
    with Server({}, lambda request: request.answer(302, headers={"Location": target})) as server:
        assert cause in failure("load", server.url)


def test_the_hub_is_asked_for_one_commit(monkeypatch, tmp_path):
    commit, files = "0123456789" * 4, sharded_files()
    served = {f"me/it/resolve/{commit}/unet/{name}": content for name, content in files.items()}
    served[f"me/it/resolve/refs/pr/1/unet/{INDEX}"] = files[INDEX]
    with Server(served, lambda request: request.serve(X_Repo_Commit=commit)) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.setenv("HF_TOKEN_PATH", str(write_files(tmp_path, {"t": b"stored\n"}) / "t"))
        assert len(loaded_digests("hf://me/it@refs/pr/1/unet")) == 8
        assert server.requests[0][0] == "/me/it/resolve/refs%2Fpr%2F1/unet"
        assert authorizations(server) == {"Bearer stored"}
        for url in ("hf://gpt2", "hf://me/it@", "hf://me/it/../../x", "hf://../it"):
            assert "hf://owner/name" in failure("load", url)


@pytest.mark.parametrize("while_opening", [True, False])
def test_ctrl_c_ends_a_wait(while_opening):
    is_waiting = threading.Event()

    def behave(request):
        if while_opening or request.is_for_tensors:
            is_waiting.set()
            return request.stall()
        return request.serve()

    with Server({NAME: CONTENT}, behave) as server:
        interrupt_a_load(server.url, lambda _: is_waiting.wait(60))


def test_an_endless_profile_file_is_not_read_to_its_end(monkeypatch):
    with Server({f"bucket/{NAME}": CONTENT}) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_CONFIG_FILE", "/dev/zero")
        assert len(as_json("inspect", "s3://bucket")) == 4


@pytest.mark.parametrize(("flags", "loaded"), [([], 160 * MIB), (["--dtype=F16"], 80 * MIB)])
def test_a_load_needs_its_bytes_and_128_mib(flags, loaded):
    with Server({NAME: model_bytes(160)}) as server:
        assert peak_memory("load", server.url, *flags) < loaded + 128 * MIB
