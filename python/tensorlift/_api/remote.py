"""Serving a model to other machines, and storing one from there."""

import atexit
import os
from typing import Self

from .. import _native
from .._core.arguments import Path, open_model
from .._core.progress import Progress, progress_callback
from .._core.warnings import warn


def pull(url: str, folder: Path, *, lenient: bool = False, progress: Progress = False) -> None:
    """Store a remote model in a folder, atomically. After an interruption, call it again."""
    _native.pull(open_model(url, lenient), os.fsencode(folder), progress_callback(progress))


class Server:
    """What `serve` returns. It runs on threads of its own until it is closed or Python exits."""

    __module__ = "tensorlift"

    url: str
    """It opens as the model."""

    def __init__(self, running: _native.Server, url: str) -> None:
        self._running = running
        self.url = url
        atexit.register(self.close)

    def close(self) -> None:
        atexit.unregister(self.close)
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(
    model: Path,
    listen: str | None = None,
    *,
    resident: bool = False,
    rdma: bool = False,
    token: str | None = None,
    allow_anonymous: bool = False,
    tls_certificate: Path | None = None,
    tls_key: Path | None = None,
    max_connections: int | None = None,
    idle_seconds: int | None = None,
    lenient: bool = False,
    progress: Progress = False,
) -> Server:
    """Serve a model's files over HTTP, by default on a free port of loopback.

    Any other address needs a token, from here or from TENSORLIFT_TOKEN, or `allow_anonymous`.
    """
    running, url, fallback = _native.serve(
        open_model(model, lenient, hold_files=not resident),
        listen=listen,
        token=token,
        allow_anonymous=allow_anonymous,
        resident=resident,
        rdma=rdma,
        tls_certificate=None if tls_certificate is None else os.fsencode(tls_certificate),
        tls_key=None if tls_key is None else os.fsencode(tls_key),
        max_connections=max_connections or 0,
        idle_seconds=idle_seconds or 0,
        progress=progress_callback(progress),
    )
    if fallback:
        warn(f"serving without RDMA: {fallback}")
    return Server(running, url)
