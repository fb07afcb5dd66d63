"""Listings in S3, and Google's and Azure's stores."""

import base64
import json
import types
import urllib.parse

import numpy as np
import pytest
from azure.core.credentials import AccessToken
from azure.core.pipeline import PipelineContext, PipelineRequest
from azure.core.pipeline.transport import HttpRequest
from azure.storage.blob import ContainerClient
from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from faulty import INDEX, model_bytes, read_files, sharded_files, write_files
from fixtures import servers
from stores import S3, Azure
from support import as_json, content_digests, loaded_digests, tensorlift

import tensorlift as package

LOOSE = {f"w é+-0000{i}-of-00002.safetensors": model_bytes(1, i, f"{i}.") for i in (1, 2)}
FILES = sharded_files() | {"config.json": b"{}", "a&b <c>.txt": b"odd", "below/d.txt": b"d"}
NAME = "model.safetensors"
KEY = base64.b64encode(b"a dummy key of no value!!").decode()


def under(prefix, files):
    return {prefix + name: content for name, content in files.items()}


@pytest.fixture
def s3(monkeypatch):
    with S3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


LAYOUTS = {
    "loose shards": LOOSE,
    "a missing shard": dict(list(LOOSE.items())[:1]),
    "an adapter": {"adapter_model.safetensors": model_bytes(1)},
    "a second copy": {
        f"diffusion_pytorch_model{v}.safetensors": model_bytes(1, len(v)) for v in ("", ".fp16")
    },
    "a hidden index": sharded_files() | {NAME: model_bytes(1)},
    "unrelated files": {"a.safetensors": model_bytes(1), "b.safetensors": model_bytes(1, 1, "b")},
    "a clash": {"a.safetensors": model_bytes(1), "b.safetensors": model_bytes(1)},
    "no weights": {"pytorch_model.bin": b"a"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_that_is_listed_follows_the_rules_of_a_local_one(s3, layout, tmp_path):
    s3.files = under("a b/", LAYOUTS[layout])
    write_files(tmp_path, LAYOUTS[layout])

    def outcome(model):
        result = tensorlift("inspect", model, "--json", status=None)
        return result.returncode, result.stdout, result.stderr.replace(model, "")

    assert outcome("s3://bucket/a b") == outcome(str(tmp_path))
    assert outcome("s3://bucket/a b/") == outcome(f"{tmp_path}/")


def test_a_listing_is_read_to_its_last_page_only_when_that_is_needed(s3, tmp_path):
    s3.page_size, s3.files = 3, under("m/", {f"{i}.txt": b"" for i in range(9)} | LOOSE)
    assert loaded_digests("s3://bucket/m/") == content_digests(*LOOSE.values())
    tensorlift("pull", "s3://bucket/m/", tmp_path)
    assert set(read_files(tmp_path)) == {INDEX, *(name[2:] for name in s3.files)}
    s3.files[f"m/{NAME}"], s3.requests = model_bytes(1), []
    tensorlift("inspect", "s3://bucket/m/")
    assert sum("list-type" in path for _, path, _ in s3.requests) == 1


def test_a_listing_that_never_ends_is_refused(s3):
    s3.list = lambda *_: ([], "1")
    assert "more than 200 pages" in tensorlift("inspect", "s3://bucket/m/", status=1).stderr


def test_a_bucket_that_may_not_be_listed_still_gives_its_model(s3, tmp_path):
    s3.files = under("m/", FILES)
    s3.intercept = lambda r: r.name[7:] not in s3.files and r.refuse(403, "AccessDenied")
    tensorlift("pull", "s3://bucket/m", tmp_path)
    assert set(read_files(tmp_path)) == {*sharded_files(), "config.json"}


def test_the_emulator_of_google_cloud_storage_serves_a_whole_model(tmp_path, monkeypatch):
    from gcp_storage_emulator.server import create_server
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    [port] = servers.free_ports(1)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    with create_server("127.0.0.1", port, in_memory=True, default_bucket="models"):
        bucket = storage.Client("tests", AnonymousCredentials()).bucket("models")
        for name, content in (under("a b/m/", FILES) | under("loose/", LOOSE)).items():
            bucket.blob(name).upload_from_string(content)
        assert loaded_digests("gs://models/loose") == content_digests(*LOOSE.values())
        tensorlift("pull", "gs://models/a b/m", tmp_path)
        again = as_json("pull", "gs://models/a b/m", tmp_path)
        assert again["resumed_bytes"] == again["bytes"]
    assert read_files(tmp_path) == FILES


@pytest.fixture
def gcs(s3, monkeypatch):
    """It has the JSON API's listing, in pages."""

    def send_listing(request):
        paths, token = s3.list(request.query["prefix"], request.query.get("pageToken"))
        page = {"items": [{"name": path} for path in paths if not path.endswith("/")]}
        page |= {
            "prefixes": [path for path in paths if path.endswith("/")],
            "nextPageToken": token or None,
        }
        return request.answer(200, json.dumps(page))

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", s3.url.removeprefix("http://"))
    s3.intercept = lambda request: request.name == "storage/v1/b/bucket/o" and send_listing(request)
    return s3


def authorizations(server):
    return {headers["Authorization"] for *_, headers in server.requests}


def test_a_token_for_google_reads_lists_and_saves(gcs, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "CLOUDSDK_AUTH_ACCESS_TOKEN_FILE", str(write_files(tmp_path, {"t": b"hush\n"}) / "t")
    )
    gcs.page_size, gcs.files = 2, under("m/", FILES)
    state = {"a": np.arange(3_000_000), "b": np.arange(3)}
    package.save(state, "gs://bucket/m/", max_shard_size="24MB")
    np.testing.assert_equal(package.load(package.fetch("gs://bucket/m"), "numpy"), state)
    assert len(gcs.files) == len(FILES)
    assert authorizations(gcs) == {"Bearer hush"}


def test_google_auth_gives_a_service_account_s_token_on_request(gcs, tmp_path, monkeypatch):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with S3() as issuer:
        issuer.intercept = lambda r: r.answer(200, '{"access_token": "issued", "expires_in": 3600}')
        account = {
            "type": "service_account",
            "project_id": "tests",
            "client_email": "tests@localhost",
        }
        account |= {"private_key": key.decode(), "token_uri": issuer.url}
        write_files(tmp_path, {"account.json": json.dumps(account).encode()})
        # With this set, google-auth looks no further. Any other request of its would end here.
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))
        monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
        monkeypatch.setenv("GCE_METADATA_HOST", "127.0.0.1:9")
        monkeypatch.setenv("TENSORLIFT_CREDENTIALS", "sdk")
        gcs.files = dict(FILES)
        assert len(package.load("gs://bucket", "numpy")) == len(package.inspect("gs://bucket")) == 8
    assert (authorizations(gcs), len(issuer.requests)) == ({"Bearer issued"}, 1)


@pytest.fixture
def azure(monkeypatch):
    with Azure(under("a b/é/", FILES) | under("loose/", LOOSE)) as server:
        server.page_size = 2
        monkeypatch.setenv("AZURE_STORAGE_ENDPOINT", f"{server.url}/me")
        yield server


def signature_by_the_sdk(azure, method, path, headers):
    others = {name: value for name, value in headers.items() if name != "Authorization"}
    request = PipelineRequest(HttpRequest(method, azure.url + path, others), PipelineContext(None))
    SharedKeyCredentialPolicy("me", KEY).on_request(request)
    return request.http_request.headers["Authorization"]


@pytest.mark.parametrize("has_connection_string", [False, True])
def test_azure_s_sdk_would_sign_each_request_the_same(
    azure, has_connection_string, tmp_path, monkeypatch
):
    settings = {"AZURE_STORAGE_ACCOUNT": "me", "AZURE_STORAGE_KEY": KEY}
    if has_connection_string:
        monkeypatch.delenv("AZURE_STORAGE_ENDPOINT")
        monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
        text = f"DefaultEndpointsProtocol=http;AccountName=me;AccountKey={KEY};"
        text += f"BlobEndpoint={azure.url}/me;"
        settings = {"AZURE_STORAGE_CONNECTION_STRING": text}
    for setting in settings.items():
        monkeypatch.setenv(*setting)
    tensorlift("pull", "az://box/a b/é", tmp_path)
    assert read_files(tmp_path) == FILES
    assert loaded_digests("az://box/loose/") == content_digests(*LOOSE.values())
    for request in azure.requests:
        assert request[2]["Authorization"] == signature_by_the_sdk(azure, *request)


def test_azure_s_sdk_sends_the_same_requests_and_reads_the_stand_in(azure):
    def requests():
        found = {
            (path.partition("?")[0], *sorted(path.partition("?")[2].split("&")))
            for _, path, _ in azure.requests
        }
        azure.requests.clear()
        return {tuple(map(urllib.parse.unquote, parts)) for parts in found}

    client = ContainerClient(f"{azure.url}/me", "box", {"account_name": "me", "account_key": KEY})
    azure.page_size = 1
    blobs = list(client.walk_blobs("loose/"))
    assert {blob.name: client.download_blob(blob.name).readall() for blob in blobs} == under(
        "loose/", LOOSE
    )
    theirs = requests()
    tensorlift("load", "az://box/loose/")
    assert theirs <= requests()
    assert [each.name for each in client.walk_blobs()] == ["a b/", "loose/"]


def test_a_shared_access_signature_goes_with_each_request_and_into_no_message(azure, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_SAS_TOKEN", "?sv=2024&sig=hush%2B%3D")
    assert len(loaded_digests("az://box/loose")) == 8
    assert all("?sv=2024&sig=hush%2B%3D" in path for _, path, _ in azure.requests)
    said = tensorlift("load", "az://box/none.safetensors", status=1).stderr
    assert "BlobNotFound" in said
    assert "hush" not in said


def test_azure_identity_gives_a_token_on_request_and_again_when_it_is_refused(azure, monkeypatch):
    """Its chain of credentials would ask a metadata address, so that is replaced."""
    tokens = iter(["stale", "fresh"])

    def open_chain():
        token = AccessToken(next(tokens), 2**40)
        return types.SimpleNamespace(get_token={"https://storage.azure.com/.default": token}.get)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", open_chain)
    monkeypatch.setenv("TENSORLIFT_CREDENTIALS", "sdk")
    azure.intercept = lambda r: (
        "stale" in r.headers["Authorization"] and r.refuse(401, "InvalidAuthenticationInfo")
    )
    assert len(package.load("az://box/loose", "numpy")) == 8
    assert authorizations(azure) == {"Bearer stale", "Bearer fresh"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"AZURE_STORAGE_ENDPOINT": ""}, "set AZURE_STORAGE_ACCOUNT"),
        ({"AZURE_STORAGE_KEY": KEY}, "without AZURE_STORAGE_ACCOUNT"),
        ({"AZURE_STORAGE_KEY": "hush!", "AZURE_STORAGE_ACCOUNT": "me"}, "not Base64"),
    ],
)
def test_settings_for_azure_that_cannot_work_are_refused(settings, cause, monkeypatch):
    for setting in settings.items():
        monkeypatch.setenv(*setting)
    assert cause in tensorlift("load", "az://box/a", status=1).stderr
