"""Where the credentials for S3 come from, their renewal, and its passing refusals."""

import datetime
import itertools
import json
import re
import shlex
import sys
import threading
import time

import numpy as np
import pytest
from faulty import interrupt_a_load, model_bytes, write_files
from stores import S3
from support import content_digests, loaded_digests, tensorlift

import tensorlift as package

CONTENT = model_bytes()
DIGESTS = content_digests(CONTENT)
URL = "s3://bucket/model.safetensors"
SMALL_REQUESTS = ["--request-size=64KiB", "--queue-depth=4"]


@pytest.fixture
def s3(monkeypatch):
    with S3({"model.safetensors": CONTENT}) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


def key_in(headers):
    return headers["Authorization"] and re.search(r"Credential=(\w+)/", headers["Authorization"])[1]


def keys_used(s3):
    return list(dict.fromkeys(key_in(headers) for *_, headers in s3.requests))


@pytest.fixture
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return lambda text: write_files(tmp_path, {"config": text.encode()})


@pytest.fixture
def process(configure, tmp_path):
    """Have a credential_process print key0, then key1 and so on, each good for so many seconds."""

    def use(lifetime):
        script = f"""import datetime, json, os
with open({str(tmp_path / "runs")!r}, "a") as runs:
    number = runs.tell()
    runs.write(".")
zone = datetime.timezone(datetime.timedelta(hours=-7))
expiry = datetime.datetime.now(zone) + datetime.timedelta(seconds={lifetime})
print(json.dumps({{"Version": 1, "AccessKeyId": f"key{{number}}", "SecretAccessKey": "hush",
                  "SessionToken": f"token{{number}}", "Expiration": expiry.isoformat()}}))"""
        write_files(tmp_path, {"print keys.py": script.encode()})
        configure(
            f'[default]\ncredential_process = {sys.executable} -S "{tmp_path}/print keys.py"\n'
        )

    return use


def expire_after(s3, count, on_expiry=lambda: None):
    """Each key is good for so many requests."""
    counts = {}

    def intercept(request):
        with s3.lock:
            number = next(counts.setdefault(key_in(request.headers), itertools.count()))
            if number == count:
                on_expiry()
        return number >= count and request.refuse(400, "ExpiredToken")

    s3.intercept = intercept


def test_a_credential_process_runs_once_while_its_keys_last(s3, process):
    process(3600)
    assert loaded_digests(URL, SMALL_REQUESTS) == DIGESTS
    assert keys_used(s3) == ["key0"]
    assert s3.requests[0][2]["x-amz-security-token"] == "token0"


def test_keys_that_expire_during_a_load_are_renewed(s3, process):
    process(3600)
    expire_after(s3, 40)
    assert loaded_digests(URL, SMALL_REQUESTS) == DIGESTS
    assert keys_used(s3) == ["key0", "key1", "key2"]


def test_keys_that_expire_during_a_save_are_renewed(s3, process):
    process(3600)
    expire_after(s3, 4)
    state = {"a": np.arange(6_000_000)}
    package.save(state, "s3://bucket/new")
    assert len(keys_used(s3)) > 1
    np.testing.assert_equal(package.load("s3://bucket/new", "numpy", engine="http"), state)


def test_keys_are_renewed_before_they_expire(s3, process):
    process(2)
    with package.safe_open(URL, "numpy") as file:
        time.sleep(1.1)
        file.get_tensor("small")
    assert keys_used(s3)[:2] == ["key0", "key1"]


def test_a_file_that_something_keeps_up_to_date_is_read_again(s3, configure):
    def write(key):
        configure(f"[default]\naws_access_key_id = {key}\naws_secret_access_key = hush\n")

    write("old")
    expire_after(s3, 60, lambda: write("new"))
    assert loaded_digests(URL, SMALL_REQUESTS) == DIGESTS
    assert keys_used(s3) == ["old", "new"]


def test_keys_that_stay_expired_are_an_error(s3, process, monkeypatch):
    expire_after(s3, 0)
    process(3600)
    assert "400 (ExpiredToken)" in tensorlift("load", URL, status=1).stderr
    assert len(keys_used(s3)) == 4
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "fixed")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    assert "no newer credentials" in tensorlift("load", URL, status=1).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("echo hush; exit 3", "ends with status 3"),
        ("echo hush", "prints no JSON"),
        ("yes hush", "does not finish"),
        (
            f"echo {shlex.quote(json.dumps({'AccessKeyId': 'hush'}))}",
            "without a well-formed secret",
        ),
    ],
)
def test_a_process_that_fails_is_named_without_its_secrets(s3, configure, line, cause):
    configure(f"[default]\ncredential_process = {line}\n")
    said = tensorlift("load", URL, status=1).stderr
    assert cause in said
    assert "hush" not in said
    assert s3.requests == []


def test_ctrl_c_ends_the_wait_for_a_process(s3, configure):
    configure("[default]\ncredential_process = echo asked >&2; exec sleep 50\n")
    interrupt_a_load(URL, lambda process: process.stderr.readline() == "asked\n")


def test_the_default_profile_variable_counts(s3, configure, monkeypatch):
    configure("[profile work]\naws_access_key_id = work\naws_secret_access_key = hush\n")
    monkeypatch.setenv("AWS_DEFAULT_PROFILE", "work")
    tensorlift("inspect", URL)
    assert keys_used(s3) == ["work"]


@pytest.mark.parametrize(
    "setting", [("TENSORLIFT_CREDENTIALS", "none"), ("AWS_NO_SIGN_REQUEST", "YES")]
)
def test_requests_can_be_unsigned_although_there_are_keys(s3, process, setting, monkeypatch):
    process(3600)
    monkeypatch.setenv(*setting)
    assert loaded_digests("s3://bucket") == DIGESTS
    assert keys_used(s3) == [None]


@pytest.mark.parametrize(
    ("url", "way"),
    [(URL, "credential_process"), ("gs://bucket/a", "gcloud"), ("az://box/a", "AZURE_STORAGE_KEY")],
)
def test_by_default_no_role_is_asked_for_and_the_error_names_the_ways(s3, url, way, monkeypatch):
    s3.intercept = lambda request: request.refuse(403, "AccessDenied")
    with S3() as metadata:
        for name in (
            "AWS_CONTAINER_CREDENTIALS_FULL_URI",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT",
            "IDENTITY_ENDPOINT",
        ):
            monkeypatch.setenv(name, metadata.url)
        monkeypatch.setenv("GCE_METADATA_HOST", metadata.url.removeprefix("http://"))
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.url)
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", s3.url)
        with pytest.raises(PermissionError, match=f"{way}.*TENSORLIFT_CREDENTIALS=sdk.*callback"):
            package.load(url)
        assert metadata.requests == []


def test_botocore_gives_a_container_s_role_on_request(s3, monkeypatch):
    numbers = itertools.count()

    def answer(request):
        expiry = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
        keys = {"AccessKeyId": f"role{next(numbers)}", "SecretAccessKey": "hush", "Token": "a"}
        return request.answer(200, json.dumps(keys | {"Expiration": expiry.isoformat()}))

    with S3() as agent:
        agent.intercept = answer
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.url)
        monkeypatch.setenv("TENSORLIFT_CREDENTIALS", "sdk")
        package.inspect(URL)
        package.save_async({"a": np.ones(3)}, "s3://bucket/new").result()
        assert keys_used(s3) == ["role0"]
        expire_after(s3, 4)
        assert (
            len(dict(package.stream(URL, "numpy", budget="1MB")))
            == len(package.load(URL, "numpy"))
            == 4
        )
        assert len(keys_used(s3)) > 1


def test_an_sdk_that_has_no_credentials_or_is_missing_says_so(s3, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_CREDENTIALS", "sdk")
    with pytest.raises(package.SafetensorError, match="botocore says: it finds none"):
        package.load(URL)
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(package.SafetensorError, match="needs botocore"):
        package.load(URL)
    monkeypatch.setenv("TENSORLIFT_CREDENTIALS", "boto")
    with pytest.raises(ValueError, match="is sdk, none or unset"):
        package.load(URL)


def test_a_request_timeout_is_retried(s3):
    numbers = itertools.count()
    s3.intercept = lambda request: next(numbers) in (0, 3) and request.refuse(400, "RequestTimeout")
    assert loaded_digests(URL) == DIGESTS


@pytest.mark.slow
def test_a_slow_down_is_sat_out_for_many_timeouts(s3, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "1")
    is_over = threading.Event()
    threading.Timer(6, is_over.set).start()
    s3.intercept = lambda request: not is_over.is_set() and request.refuse(503, "SlowDown")
    assert loaded_digests(URL) == DIGESTS


def test_a_profile_may_be_written_in_the_other_ways_that_botocore_reads(s3, configure, monkeypatch):
    configure('\ufeff[profile "my p"]\r\naws_access_key_id: mine\r\naws_secret_access_key:a=b\r\n')
    monkeypatch.setenv("AWS_PROFILE", "my p")
    tensorlift("inspect", URL)
    assert keys_used(s3) == ["mine"]
