"""A server on loopback whose connections share one limit on bandwidth, and which counts bytes."""

import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STEP = 1 << 20


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        size = self.server.model.stat().st_size
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        end = min(last + 1, size)
        self.send_response(206)
        self.send_header("Content-Length", str(end - first))
        self.send_header("Content-Range", f"bytes {first}-{end - 1}/{size}")
        self.send_header("ETag", '"model"')
        self.end_headers()
        with self.server.model.open("rb") as file:
            while first < end:
                self.server.wait_for_turn(min(end - first, STEP))
                stop = min(end, first + STEP)
                while first < stop:
                    first += os.sendfile(
                        self.connection.fileno(), file.fileno(), first, stop - first
                    )


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, model: Path, rate: float) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.rate, self.sent = model, rate, 0
        self.url = f"http://127.0.0.1:{self.server_port}/{model.name}"
        self._lock, self._free_at = threading.Lock(), 0.0

    def wait_for_turn(self, size: int) -> None:
        with self._lock:
            self.sent += size
            due = self._free_at = max(self._free_at, time.monotonic()) + size / self.rate
        time.sleep(max(due - time.monotonic(), 0))


@contextmanager
def serving(model: Path, rate: float) -> Iterator[Server]:
    with Server(model, rate) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server
        finally:
            server.shutdown()
