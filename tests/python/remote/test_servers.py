"""The client, against nginx, an S3 server and the Hub."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import boto3
import numpy as np
import pytest
from faulty import (
    INDEX,
    interrupt_a_load,
    model_bytes,
    preloading,
    read_files,
    sharded_files,
    write_files,
)
from fixtures import servers
from safetensors.numpy import load_file
from support import (
    BUILD,
    as_json,
    content_digests,
    hub_model,
    loaded_digests,
    python,
    safetensors_digests,
    tensorlift,
)

import tensorlift as package

pytestmark = pytest.mark.slow

FILES = sharded_files(["one é+=&.safetensors", "two.safetensors"])
DIGESTS = content_digests(*list(FILES.values())[:2])


def failure(*words):
    return tensorlift(*words, status=1).stderr


@pytest.fixture(scope="module")
def nginx(tmp_path_factory, certificate):
    root = write_files(tmp_path_factory.mktemp("root") / "model", FILES).parent
    port, secure = servers.free_ports(2)
    site = f"""server {{
        listen 127.0.0.1:{port};
        listen 127.0.0.1:{secure} ssl;
        ssl_certificate {certificate[0]};
        ssl_certificate_key {certificate[1]};
        root {root};
        autoindex on;
        location /json/ {{ alias {root}/; autoindex_format json; }}
        location /unlisted/ {{ alias {root}/; autoindex off; }}
        location /whole/ {{ alias {root}/; max_ranges 0; }}
        location /up/ {{ rewrite ^/up(.*) https://127.0.0.1:{secure}$1 redirect; }}
        location /down/ {{ rewrite ^/down(.*) http://127.0.0.1:{port}$1 permanent; }}
    }}"""
    try:
        with servers.nginx(BUILD, site, secure):
            yield f"http://127.0.0.1:{port}", f"https://127.0.0.1:{secure}", root
    except servers.MissingError as lack:
        pytest.skip(str(lack))


@pytest.mark.parametrize(
    "path", ["model", "model/", f"model/{INDEX}", "whole/model/", "down/model"]
)
def test_nginx_serves_a_model(nginx, path):
    assert loaded_digests(f"{nginx[0]}/{path}") == DIGESTS


@pytest.mark.parametrize("way", ["", "json/", "unlisted/"])
def test_nginx_serves_a_whole_model(nginx, way, tmp_path):
    files = {"model.safetensors": model_bytes(1), "config.json": b"{}", "vocab.txt": b""}
    listed = {"a b&é#?.txt": b"odd", "1_Pooling/config.json": b"[]"}
    write_files(
        nginx[2] / "whole-model", files | listed | {"pytorch_model.bin": b"no", ".env": b"no"}
    )
    assert as_json("pull", f"{nginx[0]}/{way}whole-model", tmp_path)["warnings"] == []
    assert read_files(tmp_path) == (files if way == "unlisted/" else files | listed)


@pytest.mark.parametrize("way", ["", "json/"])
def test_a_folder_that_nginx_lists_follows_the_rules_of_a_local_one(nginx, way):
    shards = {f"odd-0000{i}-of-00002.safetensors": model_bytes(1, i, f"{i}.") for i in (1, 2)}
    write_files(nginx[2] / "loose", shards)
    assert loaded_digests(f"{nginx[0]}/{way}loose/") == content_digests(*shards.values())


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE"])
def test_tls_is_verified(nginx, certificate, variable, monkeypatch):
    plain, secure, _ = nginx
    monkeypatch.delenv("CURL_CA_BUNDLE", raising=False)  # It would come before the other.
    assert "certificate" in failure("load", f"{secure}/model/")
    assert "certificate" in failure("load", f"{plain}/up/model/")
    monkeypatch.setenv(variable, str(certificate[0]))
    assert loaded_digests(f"{secure}/model/") == loaded_digests(f"{plain}/up/model/") == DIGESTS
    assert "host" in failure("load", f"{secure.replace('127.0.0.1', 'localhost')}/model/")
    assert "to plain http" in failure("load", f"{secure}/down/model/")


def read_across_a_change(url, change):
    with package.safe_open(url, "numpy") as file:
        file.get_tensor("small")
        change()
        with pytest.raises(package.SafetensorError, match="after it was opened"):
            file.get_tensor("large")


def test_a_file_that_nginx_finds_changed_is_an_error(nginx):
    path = write_files(nginx[2], {"changing.safetensors": model_bytes()}) / "changing.safetensors"
    os.utime(path, (0, time.time() - 60))
    read_across_a_change(f"{nginx[0]}/{path.name}", lambda: path.write_bytes(model_bytes(seed=1)))


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    folder = write_files(tmp_path_factory.mktemp("s3"), FILES)
    try:
        with servers.seaweedfs(BUILD, folder) as server:
            assert all(server.put(f"a b/step=1/{name}", folder / name) for name in FILES)
            yield server
    except servers.MissingError as lack:
        pytest.skip(str(lack))


@pytest.fixture
def s3(bucket, monkeypatch):
    for name, value in bucket.environment.items():
        monkeypatch.setenv(name, value)
    return bucket


@pytest.fixture(params=["system", "newest", "old"])
def libcurl(request, monkeypatch):
    """Have the command load that libcurl, and check that it does."""
    if request.param == "system":
        return
    try:
        library = servers.program(BUILD, f"libcurl-{request.param}/lib/libcurl.so.4")
    except servers.MissingError as lack:
        pytest.skip(str(lack))
    [record] = library.parents[1].glob("conda-meta/libcurl-[0-9]*.json")
    version = json.loads(record.read_text())["version"]
    monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent))
    assert as_json("doctor", library.parent)["http"]["detail"].startswith(f"libcurl {version} ")
    assert (tuple(map(int, version.split("."))) >= (8, 14)) == (request.param == "newest")


@pytest.mark.parametrize("end", ["", "/", f"/{INDEX}"])
def test_s3_serves_a_model(s3, libcurl, end):
    assert loaded_digests(f"s3://models/a b/step=1{end}") == DIGESTS


def test_s3_takes_any_character_in_a_key(s3, libcurl, tmp_path):
    path = write_files(tmp_path, {"file": model_bytes(1)}) / "file"
    for key in ("50%/%41 %2F", "a?b=c#d/&e+f", "!$'()*,;:@[]/~^`{|}<>\"", "模型/🙂", "..a/b.."):
        assert s3.put(key, path)
        assert loaded_digests(f"s3://models/{key}") == safetensors_digests(path)


def test_s3_checks_the_signature(s3, libcurl, monkeypatch):
    assert "NoSuchKey" in failure("load", "s3://models/none.safetensors")
    message = failure("load", "s3://nowhere/llama/")
    assert "NoSuchBucket" in message
    assert "give the URL" not in message
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    message = failure("load", "s3://models/a b/step=1")
    assert "SignatureDoesNotMatch" in message
    assert not any(secret in message for secret in ("wrong-secret", s3.key))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no AWS credentials" in failure("load", "s3://models/a b/step=1")


def test_s3_takes_a_profile_from_the_shared_files(bucket, libcurl, tmp_path, monkeypatch):
    keys = f"aws_access_key_id={bucket.key}\r\naws_secret_access_key = {bucket.secret} "
    credentials = f"[default]\naws_access_key_id = other\n\n# mine\n[ work ]\n{keys}\n[last]\n"
    config = f"[profile work]\nregion = us-east-1\nendpoint_url = {bucket.endpoint}\n"
    write_files(tmp_path, {"credentials": credentials.encode(), "config": config.encode()})
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    # Should the profile's endpoint be missed, the request must still end on this machine.
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    tensorlift("pull", "s3://models/a b/step=1/", tmp_path / "copy")
    assert {path.name: path.read_bytes() for path in (tmp_path / "copy").iterdir()} == FILES


def test_an_object_that_s3_finds_replaced_is_an_error(s3, tmp_path):
    write_files(tmp_path, {"old": model_bytes(), "new": model_bytes(seed=1)})
    assert s3.put("changing", tmp_path / "old")
    read_across_a_change("s3://models/changing", lambda: s3.put("changing", tmp_path / "new"))


def boto_client(s3):
    keys = {"aws_access_key_id": s3.key, "aws_secret_access_key": s3.secret}
    return boto3.client("s3", endpoint_url=s3.endpoint, region_name="us-east-1", **keys)


def download_folder(s3, prefix, folder):
    client = boto_client(s3)
    assert not client.list_multipart_uploads(Bucket="models", Prefix=prefix).get("Uploads")
    keys = [
        each["Key"] for each in client.list_objects_v2(Bucket="models", Prefix=prefix)["Contents"]
    ]
    bodies = {key: client.get_object(Bucket="models", Key=key)["Body"].read() for key in keys}
    return write_files(folder, {key[len(prefix) :]: body for key, body in bodies.items()})


@pytest.fixture(params=["s3", "gs"])
def scheme(request, s3, monkeypatch):
    """Google's XML API with HMAC keys is that of S3."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.endpoint)
    monkeypatch.setenv("GS_ACCESS_KEY_ID", s3.key)
    monkeypatch.setenv("GS_SECRET_ACCESS_KEY", s3.secret)
    return request.param


def test_boto_and_safetensors_read_what_is_saved_to_s3(s3, scheme, tmp_path):
    state = {f"w{i}": np.random.default_rng(i).random(3_000_000, np.float32) for i in range(3)}
    prefix = f"saved {scheme}+é/"
    for step, size in enumerate([None, "13MB", "30MB", None]):
        state["w0"][0] = step
        package.save(state, f"{scheme}://models/{prefix}", max_shard_size=size, checksum=True)
        shards = list(download_folder(s3, prefix, tmp_path / str(step)).glob("*.safetensors"))
        assert len(shards) == [1, 3, 2, 1][step]
        np.testing.assert_equal(
            {k: v for path in shards for k, v in load_file(path).items()}, state
        )
        np.testing.assert_equal(
            package.load(f"{scheme}://models/{prefix}", "numpy", verify=True), state
        )


def test_a_run_is_checkpointed_in_s3(s3, scheme, tmp_path):
    url = f"{scheme}://models/run {scheme}+é/"
    key = f"run {scheme}+é/step-1/model.safetensors"
    boto_client(s3).create_multipart_upload(Bucket="models", Key=key)  # As a killed save leaves.
    checkpoints = package.Checkpoints(url, keep=2)
    for step in 2, 3, 4:
        checkpoints.save(step, {"w": np.full(3_000_000, step), "step": step})
    assert checkpoints.steps() == [3, 4]
    state = {"w": np.zeros(3_000_000, int), "step": 0}
    assert package.Checkpoints(url).restore(state) == state["step"] == state["w"].min() == 4
    folder = download_folder(s3, f"run {scheme}+é/", tmp_path)
    assert sorted(each.name for each in folder.iterdir()) == ["step-3", "step-4"]


def test_a_model_is_converted_into_s3_with_every_libcurl(s3, libcurl, tmp_path):
    source = write_files(tmp_path / "in", {"model.safetensors": model_bytes(20)})
    write_files(source, {"config.json": b'{"dtype": "float32"}', "below/notes.txt": b""})
    for dtype in ("F64", "F16"):
        tensorlift("convert", source, tmp_path / dtype, "--dtype", dtype)
        assert (
            as_json("convert", source, "s3://models/converted", "--dtype", dtype)["warnings"] == []
        )
        tensorlift("pull", "s3://models/converted", tmp_path / "pulled")
        assert read_files(tmp_path / "pulled") == read_files(tmp_path / dtype)


def test_a_second_pull_from_s3_moves_only_what_a_save_changed(s3, tmp_path):
    state = {f"w{i}": np.full(3_000_000, i, np.float32) for i in range(3)}
    for resumed in (0, 2):
        state["w1"] += 1
        package.save(state, "s3://models/again/", max_shard_size="13MB")
        assert as_json("pull", "s3://models/again/", tmp_path)["resumed_bytes"] // 12e6 == resumed
        np.testing.assert_equal(package.load(tmp_path, "numpy"), state)
        assert len(list(tmp_path.iterdir())) == 4


def test_ctrl_c_ends_a_wait_for_a_name_server(libcurl, tmp_path):
    version = as_json("doctor", tmp_path)["http"]["detail"].split()[1]
    if tuple(map(int, version.split(".")[:2])) < (7, 87):
        pytest.skip(f"libcurl {version} waits for a lookup to end")
    source = r"""#include <unistd.h>
        int getaddrinfo(void) { for (write(2, "asked\n", 6);;) pause(); }"""
    environment = os.environ | preloading(tmp_path, source) | {"no_proxy": "*"}
    url = "http://name.invalid/"
    interrupt_a_load(url, lambda process: process.stderr.readline() == "asked\n", env=environment)


def test_the_hub_serves_a_model():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    expected = safetensors_digests(hub_model(name) / "model.safetensors")
    assert loaded_digests(f"hf://{name}") == expected


def test_transformers_runs_a_model_that_was_pulled_from_the_hub(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    hub_model(name)
    tensorlift("pull", f"hf://{name}", tmp_path / "pulled")
    tensorlift("convert", tmp_path / "pulled", tmp_path / "cast", "--dtype=BF16")
    fetched = Path(package.fetch(f"hf://{name}"))
    assert read_files(fetched) == read_files(tmp_path / "pulled")
    assert (fetched / "model.safetensors").resolve().name == (
        hub_model(name) / "model.safetensors"
    ).resolve().name
    python(f"""
        import os; os.environ["HF_HUB_OFFLINE"] = "1"
        import torch; from transformers import AutoModel, AutoTokenizer
        outputs = [
            AutoModel.from_pretrained(each)(
                **AutoTokenizer.from_pretrained(each)("Hi", return_tensors="pt")
            )[0]
            for each in ("{tmp_path}/pulled", "{name}", "{tmp_path}/cast")
        ]
        assert torch.equal(*outputs[:2])
        assert torch.allclose(outputs[0], outputs[2].float(), atol=0.2)
    """)


def test_python_s_own_file_server_works(tmp_path):
    """It ignores ranges, and closes each connection."""
    command = [sys.executable, "-um", "http.server", "0", "--bind=127.0.0.1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with servers.running(command, cwd=write_files(tmp_path, FILES), **options) as process:
        assert loaded_digests(process.stdout.readline().split("(")[1].split(")")[0]) == DIGESTS
