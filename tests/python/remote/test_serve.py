"""Our server, with curl and our own client."""

import json
import os
import select
import signal
import socket
import ssl
import subprocess
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from faulty import INDEX, MIB, Server, model_bytes, preloading, sharded_files, write_files
from fixtures import servers
from support import BUILD, COMMAND, as_json, content_digests, loaded_digests, python, tensorlift

import tensorlift as package

NAME = "model.safetensors"
CONTENT = model_bytes()
DIGESTS = content_digests(CONTENT)


@pytest.fixture
def model(tmp_path):
    return write_files(tmp_path, {NAME: CONTENT, "secret.txt": b"secret"})


def serve(*words, **options):
    return servers.tensorlift(BUILD, *words, **options)


def curl(url, *flags):
    """Return the status, the headers and the body."""
    output = subprocess.check_output(["curl", "-sig", "--path-as-is", "-m20", *flags, url])
    head, _, body = output.partition(b"\r\n\r\n")
    status, *lines = head.decode().split("\r\n")
    return int(status.split()[1]), dict(line.split(": ", 1) for line in lines), body


def connect(url):
    return socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port), 20)


@pytest.mark.parametrize("flags", [[], ["--resident"]])
def test_curl_gets_files_and_ranges(model, flags):
    size = len(CONTENT)
    with serve(model, *flags) as (url, _):
        assert url.startswith("http://127.0.0.1:")
        url += NAME
        status, headers, body = curl(url)
        assert (status, body, headers["Accept-Ranges"]) == (200, CONTENT, "bytes")
        assert curl(url, "-I")[1]["Content-Length"] == str(size)
        parts = {"5-9": (5, 10), "-7": (size - 7, size), f"{size - 1}-": (size - 1, size)}
        parts |= {f"9-{10**30}": (9, size), f"-{size + 1}": (0, size)}
        for wish, (first, end) in parts.items():
            status, said, body = curl(url, f"-HRange: bytes={wish}")
            assert (status, body) == (206, CONTENT[first:end])
            assert said["Content-Range"] == f"bytes {first}-{end - 1}/{size}"
        for wish in (f"{size}-", "-0", f"{10**30}-"):
            status, said, _ = curl(url, f"-HRange: bytes={wish}")
            assert (status, said["Content-Range"]) == (416, f"bytes */{size}")
        for wish in ("bytes=9-5", "bytes=0-1,5-6", "bytes=-", "lines=1-2"):
            assert curl(url, f"-HRange: {wish}")[::2] == (200, CONTENT)
        tag = headers["ETag"]
        conditions = {f"If-Range: {tag}": 206, 'If-Range: "x"': 200, 'If-Match: "x"': 412}
        conditions |= {f'If-Match: "x", {tag}': 206, f"If-None-Match: W/{tag}": 304}
        assert {line: curl(url, "-r0-9", f"-H{line}")[0] for line in conditions} == conditions


def test_it_serves_the_model_and_nothing_else(model):
    with serve(model) as (url, _):
        paths = ["", "secret.txt", f"../{model.name}/secret.txt", "%2e%2e/", INDEX, f"{NAME}/"]
        assert {curl(url + path)[0] for path in paths} == {404}
        assert {curl(url + NAME, f"-X{method}")[0] for method in ("PUT", "DELETE")} == {405}


def test_the_printed_url_is_the_model_whatever_its_layout(tmp_path):
    files = sharded_files(["a #1.safetensors", "below/b.safetensors"])
    files["unet.safetensors.index.json"] = files.pop(INDEX)
    loose = sharded_files()
    del loose[INDEX]
    layouts = [files, loose, sharded_files([NAME, "more.safetensors"]), {"x.safetensors": CONTENT}]
    for number, layout in enumerate(layouts):
        path = write_files(tmp_path / str(number), layout) / (INDEX if INDEX in layout else "")
        with serve(path, *["--resident"][: number % 2]) as (url, _):
            assert loaded_digests(url) == loaded_digests(path)
            for name, content in layout.items():
                assert curl(urllib.parse.urljoin(url, urllib.parse.quote(name)))[2] == content


@pytest.mark.parametrize("flags", [[], ["--resident"]])
def test_it_serves_a_remote_model(flags):
    files = sharded_files()
    with Server(files) as origin, serve(origin.url, *flags) as (url, _):
        before = origin.sent
        assert loaded_digests(url) == content_digests(*list(files.values())[:2])
        assert (origin.sent == before) == bool(flags)
        origin.files = sharded_files(seed=7)
        assert ("changed" in tensorlift("load", url, status=None).stderr) != bool(flags)


def test_a_replaced_file_is_served_as_it_was_and_a_modified_one_is_not(model):
    with serve(model) as (url, _), serve(model, "--resident") as (resident, _):
        with (model / NAME).open("r+b") as old:
            (write_files(model, {"new": model_bytes(seed=1)}) / "new").replace(model / NAME)
            assert loaded_digests(url) == DIGESTS
            old.write(CONTENT[:99])
        assert curl(url + NAME)[0] == 410
        assert "changed" in tensorlift("load", url, status=1).stderr
        assert loaded_digests(resident) == DIGESTS


def test_another_address_needs_a_token_or_an_opt_out(model):
    """The address is a documentation one that no machine has, so nothing ever listens on it."""
    listen = "--listen=203.0.113.1:0"
    for address in (listen, "--listen=0.0.0.0:0", "--listen=[::]:0"):
        assert "TENSORLIFT_TOKEN" in tensorlift("serve", model, address, status=2).stderr
    with_token = {"env": os.environ | {"TENSORLIFT_TOKEN": "hush"}}
    for flags, options in ((["--allow-anonymous"], {}), ([], with_token)):
        result = tensorlift("serve", model, listen, *flags, status=1, **options)
        assert "cannot listen" in result.stderr
    for address in ("8000", "127.0.0.1", "127.0.0.1:65536", "::1:0", ":0"):
        assert "HOST:PORT" in tensorlift("serve", model, f"--listen={address}", status=2).stderr


def test_a_token_is_demanded(model, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TOKEN", "hush")
    with serve(model) as (url, _):
        for token in ("", "Bearer hus", "Bearer hushh", "Basic hush"):
            assert curl(url + NAME, f"-HAuthorization: {token}")[0] == 401
        assert curl(url + "none")[0] == 401
        assert curl(url + NAME, "--oauth2-bearer", "hush")[0] == 200
        assert "TENSORLIFT_PEERS" in tensorlift("load", url, status=1).stderr
        monkeypatch.setenv("TENSORLIFT_PEERS", url)
        assert loaded_digests(url) == DIGESTS


def test_it_serves_tls(model, certificate, monkeypatch):
    flags = ["--tls-certificate", certificate[0], "--tls-key"]
    assert "unencrypted key" in tensorlift("serve", model, *flags, certificate[0], status=1).stderr
    with serve(model, *flags, certificate[1]) as (url, _):
        assert curl(url + NAME, "--cacert", certificate[0])[2] == CONTENT
        monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate[0]))
        assert url.startswith("https://")
        assert loaded_digests(url) == DIGESTS


@pytest.mark.slow
def test_connections_and_idle_time_are_bounded(huge_model):
    request = f"GET /{NAME} HTTP/1.1\r\nHost: here\r\n\r\n".encode()
    with serve(huge_model, "--max-connections=1", "--idle-seconds=2") as (url, _):
        with connect(url) as first, connect(url) as second:
            first.sendall(request)
            second.sendall(request)
            assert first.recv(4) == b"HTTP"
            assert not select.select([second], [], [], 0.5)[0]
            assert second.recv(4) == b"HTTP"
        with connect(url) as silent:
            assert silent.recv(1) == b""


def test_clients_take_turns_at_a_full_server(tmp_path):
    files = sharded_files([f"{number}.safetensors" for number in range(8)])
    flags = ["--threads=8", "--queue-depth=16", "--request-size=512KiB"]
    with serve(write_files(tmp_path, files), "--max-connections=2") as (url, _):
        with connect(url), connect(url), ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda _: loaded_digests(url, flags), range(4)))
        assert results == [loaded_digests(tmp_path)] * 4


def test_thirty_two_clients_get_the_right_bytes(model):
    with serve(model) as (url, _), ThreadPoolExecutor(32) as pool:
        results = pool.map(lambda _: loaded_digests(url, ["--request-size=64KiB"]), range(32))
        assert list(results) == [DIGESTS] * 32


@pytest.fixture
def huge_model(tmp_path):
    """A sparse file, which no client gets through before it is interrupted."""
    size = 16 * MIB
    entries = {
        str(i): {"dtype": "U8", "shape": [size], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(4096)
    }
    header = json.dumps(entries).encode()
    path = write_files(tmp_path, {NAME: len(header).to_bytes(8, "little") + header}) / NAME
    os.truncate(path, 8 + len(header) + 4096 * size)
    return path


def start_download(url, certificate=None):
    """Return a connection on which the first bytes of the answer have come."""
    connection = connect(url)
    if url.startswith("https"):
        context = ssl.create_default_context(cafile=certificate)
        connection = context.wrap_socket(connection, server_hostname="127.0.0.1")
    connection.sendall(f"GET /{NAME} HTTP/1.1\r\nHost: here\r\nConnection: close\r\n\r\n".encode())
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


def read_to_end(connection):
    return sum(map(len, iter(lambda: connection.recv(MIB), b"")))


@pytest.mark.parametrize("change", ["shrinks", "is written to"])
@pytest.mark.parametrize("way", ["plain", "tls", "full"])
def test_a_download_ends_when_its_file_changes(way, change, huge_model, certificate):
    tls = ["--tls-certificate", certificate[0], "--tls-key", certificate[1]]
    flags = {"plain": [], "tls": tls, "full": ["--max-connections=1"]}[way]
    size = huge_model.stat().st_size
    with serve(huge_model, "--idle-seconds=3600", *flags) as (url, server):
        at_rest = holdings(server)
        with start_download(url, certificate[0]) as connection, connect(url):
            with huge_model.open("r+b") as file:
                file.truncate(MIB) if change == "shrinks" else file.write(b"!")
            assert read_to_end(connection) < size
        wait_for(lambda: holdings(server) == at_rest)
        assert curl(url + NAME, "--cacert", certificate[0])[0] == 410


def test_a_resident_download_goes_on_when_its_file_shrinks(tmp_path):
    content = model_bytes(64)
    write_files(tmp_path, {NAME: content})
    with serve(tmp_path, "--resident") as (url, _), start_download(url) as connection:
        os.truncate(tmp_path / NAME, 0)
        assert connection.makefile("rb").read().endswith(content)


def test_a_download_ends_when_a_mount_gives_fewer_bytes_than_it_claims(model):
    source = "long sendfile(void) { return 0; } long sendfile64(void) { return 0; }"
    environment = os.environ | preloading(model, source)
    with (
        serve(model, "--idle-seconds=1", env=environment) as (url, _),
        start_download(url) as connection,
    ):
        assert read_to_end(connection) < len(CONTENT)


def test_a_server_that_waits_for_its_origin_still_stops(monkeypatch):
    monkeypatch.setenv("TENSORLIFT_TIMEOUT", "3600")
    is_waiting = threading.Event()

    def behave(request):
        if not request.is_for_tensors:
            return request.serve()
        is_waiting.set()
        return request.stall()

    with (
        Server({NAME: CONTENT}, behave) as origin,
        serve(origin.url) as (url, server),
        start_download(url),
    ):
        assert is_waiting.wait(60)
        server.send_signal(signal.SIGTERM)
        assert server.wait(20) == 0


def holdings(process):
    return [len(os.listdir(f"/proc/{process.pid}/{kind}")) for kind in ("fd", "task")]


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def start_streaming(url, server):
    def sent():
        return int(Path(f"/proc/{server.pid}/io").read_text().split()[3])

    before = sent()
    client = subprocess.Popen([COMMAND, "load", url, "--budget=64MiB"], stderr=subprocess.PIPE)
    wait_for(lambda: sent() > before + 20 * MIB)
    return client


@pytest.mark.slow
def test_a_killed_server_is_an_error_within_seconds(huge_model):
    with serve(huge_model) as (url, server), start_streaming(url, server) as client:
        server.kill()
        assert b"gave up" in client.communicate(timeout=15)[1]
        assert client.returncode == 1


def test_killed_clients_leave_nothing_behind(huge_model):
    with serve(huge_model) as (url, server):
        at_rest = holdings(server)
        for _ in range(4):
            with start_streaming(url, server) as client:
                client.kill()
        wait_for(lambda: holdings(server) == at_rest)
        assert as_json("load", url, "--only=7")["bytes"] == 16 * MIB
        server.send_signal(signal.SIGTERM)
        assert server.wait(10) == 0


def test_without_a_device_the_load_goes_on_over_http(model, monkeypatch):
    monkeypatch.setenv("TENSORLIFT_RDMA", "no-such-device")
    with serve(model, "--rdma", stderr=subprocess.PIPE) as (url, server):
        assert "serving without RDMA" in server.stderr.readline()
        report = as_json("load", url, "--sha256")
        assert (report["transport"], report["sha256"]) == ("http", DIGESTS)
        assert "RDMA was not used" in report["reason"]


def test_python_serves(model):
    with package.serve(model, resident=True, token="hush") as server:
        assert curl(server.url + NAME, "--oauth2-bearer", "hush")[2] == CONTENT
        with pytest.raises(PermissionError):
            package.inspect(server.url)
        with pytest.raises(OSError, match="in use"):
            package.serve(model, urllib.parse.urlsplit(server.url).netloc)
    server.close()
    with pytest.raises(ConnectionRefusedError):
        connect(server.url)
    python(f"""
        import gc, tensorlift
        url = tensorlift.serve({str(model)!r}).url
        gc.collect()
        assert len(tensorlift.load(url, "numpy")) == 4
    """)
