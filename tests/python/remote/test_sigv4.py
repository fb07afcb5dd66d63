"""Signed requests that SeaweedFS cannot judge, against a server that works the signature out."""

import hashlib
import hmac
import urllib.parse

import pytest
from faulty import Server, model_bytes
from support import content_digests, loaded_digests, tensorlift

CONTENT = model_bytes(1)
DIGESTS = content_digests(CONTENT)
SECRET = "secret/with:odd+characters" * 4  # Longer than a block of SHA-256.
TOKEN = "brief/+=" * 300


@pytest.fixture(autouse=True)
def keys(no_credentials, monkeypatch):
    settings = {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": SECRET, "SESSION_TOKEN": f"{TOKEN}\n"}
    for name, value in (settings | {"REGION": "us-west-2"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def authorization(request, region):
    """As S3 does, it encodes the path anew and keeps its dots and slashes."""
    path, _, query = request.path.partition("?")
    parameters = sorted(
        tuple(urllib.parse.quote(part, safe="") for part in parameter)
        for parameter in urllib.parse.parse_qsl(query, keep_blank_values=True)
    )
    names = ["host", "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"]
    lines = ["GET", urllib.parse.quote(urllib.parse.unquote(path))]
    lines += ["&".join(map("=".join, parameters))]
    lines += [f"{name}:{','.join(request.headers.get_all(name))}" for name in names]
    lines += ["", ";".join(names), hashlib.sha256().hexdigest()]
    timestamp = request.headers["x-amz-date"]
    scope = f"{timestamp[:8]}/{region}/s3/aws4_request"
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for message in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{timestamp}\n{scope}\n{digest}"):
        key = hmac.digest(key, message.encode(), "sha256")
    fields = f"Credential=key/{scope}, SignedHeaders={';'.join(names)}, Signature={key.hex()}"
    return f"AWS4-HMAC-SHA256 {fields}"


def serve_if_signed(request, region="us-west-2"):
    is_signed = request.headers.get_all("Authorization") == [authorization(request, region)]
    if is_signed and request.headers["x-amz-security-token"] == TOKEN:
        return request.serve()
    return request.answer(403, b"<Code>SignatureDoesNotMatch</Code>")


@pytest.mark.parametrize("key", ["a/../b/./c", "/a//b", "a/..", "%2E%2E/a%2Fb", "é +?#/x"])
@pytest.mark.parametrize("prefix", ["", "/", "/gate:1/a b", "/%7eme/"])
def test_the_key_is_asked_for_as_it_is_below_the_endpoint_s_path(key, prefix, monkeypatch):
    name = f"{urllib.parse.unquote(prefix).rstrip('/')}/bucket/{key}"[1:]
    with Server({name: CONTENT}, serve_if_signed) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url + prefix)
        assert loaded_digests(f"s3://bucket/{key}") == DIGESTS
        assert {path for path, *_ in server.requests} == {"/" + urllib.parse.quote(name)}
        assert {headers["Host"] for _, headers, _ in server.requests} == {server.url[7:]}


@pytest.mark.parametrize("query", ["", "?b=2&a-b=/&a=%7E+x&a=1&&flag&c=d=e"])
def test_a_redirect_within_the_origin_is_signed_for_its_own_target(query, monkeypatch):
    def behave(request):
        if request.name == "bucket/key":
            return request.answer(307, headers={"Location": f"/moved/a=b,%c3%a9{query}"})
        return serve_if_signed(request)

    with Server({"moved/a=b,é": CONTENT}, behave) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        assert loaded_digests("s3://bucket/key") == DIGESTS
        assert server.requests[-1][0] == f"/moved/a%3Db%2C%C3%A9{query}"


def test_a_presigned_redirect_gets_no_second_signature(monkeypatch):
    def behave(request):
        if "?" not in request.path:
            return request.answer(307, headers={"Location": "/bucket/key?X-Amz-Signature=theirs"})
        return request.answer(400) if request.headers["Authorization"] else request.serve()

    with Server({"bucket/key": CONTENT}, behave) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        assert loaded_digests("s3://bucket/key") == DIGESTS


def test_a_bucket_in_another_region_is_signed_for_that(monkeypatch):
    def behave(request):
        if request.headers["Authorization"] == authorization(request, "us-west-2"):
            return request.answer(301, headers={"x-amz-bucket-region": "eu-north-1"})
        return serve_if_signed(request, "eu-north-1")

    with Server({"bucket/model.safetensors": CONTENT}, behave) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        monkeypatch.setenv("AWS_DEFAULT_REGION", "us-west-2")
        monkeypatch.delenv("AWS_REGION")
        assert loaded_digests("s3://bucket") == DIGESTS
        assert "/us-west-2/s3/" in server.requests[0][1]["Authorization"]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:9/?hush", "the S3 endpoint has a query"),
        ("AWS_SESSION_TOKEN", "hush\r\nX-More: 1", "session token has characters"),
        ("AWS_ACCESS_KEY_ID", "hush\r\nX-More: 1", "access key has characters"),
    ],
)
def test_a_setting_that_cannot_be_signed_is_refused(name, value, cause, monkeypatch):
    monkeypatch.setenv(name, value)
    message = tensorlift("load", "s3://bucket/key", status=None).stderr
    assert cause in message
    assert "hush" not in message
