"""A small HTTP server on loopback that misbehaves to order, and models for it to serve."""

import json
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import urllib.parse
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from safetensors.numpy import save

MIB = 1 << 20
INDEX = "model.safetensors.index.json"


def model_bytes(megabytes=6, seed=0, prefix=""):
    random = np.random.default_rng(seed)
    sizes = {"large": megabytes * MIB // 4 - 9001, "middling": 9000, "small": 1, "empty": 0}
    return save({prefix + name: random.random(size, np.float32) for name, size in sizes.items()})


def sharded_files(names=("model-1-of-2.safetensors", "model-2-of-2.safetensors"), seed=0):
    files = {name: model_bytes(3, seed + i, f"{i}.") for i, name in enumerate(names)}
    kinds = ("large", "middling", "small", "empty")
    places = {f"{i}.{kind}": name for i, name in enumerate(names) for kind in kinds}
    return files | {INDEX: json.dumps({"metadata": {"mine": seed}, "weight_map": places}).encode()}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_files(folder):
    """The opposite of write_files. It follows links to files, and has the hidden ones too."""
    paths = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def preloading(folder, source):
    """Return the setting that puts these C functions in the place of the C library's."""
    library = folder / "preload.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=source.encode(), check=True
    )
    return {"LD_PRELOAD": str(library)}


def interrupt_a_load(url, wait, **options):
    script = f"""import signal, tensorlift
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
tensorlift.load({json.dumps(url)}, "numpy")"""
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            assert wait(process)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=8)[1]
        finally:
            process.kill()


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        """As a server that knows no HEAD. The Hub's is in stores.py."""
        self.answer(405)

    def do_GET(self):
        if "Range" not in self.headers:  # It lists no folders.
            self.answer(404)
            return
        self.name = urllib.parse.unquote(self.path.partition("?")[0][1:])
        first, last = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"]).groups()
        self.first, self.end = int(first), int(last) + 1
        self.is_for_tensors = self.end - self.first > 8192
        with self.server.lock:
            self.server.requests.append((self.path, self.headers, self.client_address))
            self.number = len(self.server.requests)
        self.server.behave(self)

    def answer(self, status, body=b"", headers=None, length=None):
        """A length of -1 makes it chunked."""
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        if length == -1:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        else:
            self.send_header("Content-Length", len(body) if length is None else length)
        self.end_headers()
        with self.server.lock:
            self.server.sent += len(body)
        self.wfile.write(body)

    def honest(self, whole=False):
        """Return the status, the body and the headers that a good server would send."""
        content = self.server.files.get(self.name)
        if content is None:
            return 404, b"no such file", {}
        headers = {"ETag": f'"{zlib.crc32(content[-64 * 1024 :])}"'}
        end = min(self.end, len(content))
        if whole:
            return 200, content, headers
        if self.first >= end:
            return 416, b"", headers
        headers["Content-Range"] = f"bytes {self.first}-{end - 1}/{len(content)}"
        return 206, content[self.first : end], headers

    def serve(self, **headers):
        status, body, own = self.honest()
        self.answer(status, body, own | {k.replace("_", "-"): v for k, v in headers.items()})

    def send_half(self):
        status, body, headers = self.honest()
        self.answer(status, body[: len(body) // 2], headers, len(body))
        self.close_connection = True

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True

    def stall(self):
        self.server.is_over.wait()
        self.close_connection = True


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, files, behave=Request.serve):
        super().__init__(("127.0.0.1", 0), Request)
        self.files, self.behave = files, behave
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock, self.is_over = threading.Lock(), threading.Event()
        self.requests, self.sent = [], 0
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def handle_error(self, *_):
        """Clients hang up, and so do we."""

    def __exit__(self, *_):
        self.is_over.set()
        self.shutdown()
        self.server_close()
