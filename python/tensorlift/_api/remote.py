"""Serving a model to other machines, and storing one from there."""

import atexit
import os
from typing import Self

from .. import _native
from .._core.arguments import Path, open_model
from .._core.progress import Progress, progress_callback
from .._core.warnings import warn


def pull(
    url: str,
    folder: Path,
    *,
    lenient: bool = False,
    progress: Progress = False,
    weights_only: bool = False,
    variant: str | None = None,
) -> None:
    """Store a remote model and its companions in a folder. After an interruption, call it again.

    The weights are replaced atomically, and shards that the folder has are not downloaded again.
    """
    _native.pull(
        open_model(url, lenient, components=True, variant=variant),
        os.fsencode(folder),
        weights_only=weights_only,
        progress=progress_callback(progress),
    )


class _CachedPath(str):
    """While it lives, the cache does not evict its files."""

    copy: _native.LocalCopy

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


def _path_of(copy: _native.LocalCopy) -> str:
    path = _CachedPath(copy.path())
    path.copy = copy
    return path


def fetch(
    url: Path,
    *,
    weights_only: bool = False,
    variant: str | None = None,
    lenient: bool = False,
    progress: Progress = False,
) -> str:
    """Return the path of a whole local copy of a model, which is downloaded once per machine.

    The cache keeps the copy while this string lives, and while any of its files is open or mapped.
    """
    opened = open_model(url, lenient, components=True, variant=variant)
    on_progress = progress_callback(progress)
    return _path_of(
        _native.fetch(
            opened, weights_only=weights_only, companions_only=False, progress=on_progress
        )
    )


def companions(model: Path, *, lenient: bool = False) -> str:
    """Return the path of a local folder that has the model's config, tokenizer and the like.

    For a URL it is as `fetch`, but that no weights are downloaded.
    """
    if os.path.isdir(model):
        return os.path.abspath(model)
    opened = open_model(model, lenient, components=True)
    return _path_of(_native.fetch(opened, weights_only=False, companions_only=True, progress=None))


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
    companions: bool = False,
    variant: str | None = None,
) -> Server:
    """Serve a model's files over HTTP, by default on a free port of loopback.

    Any other address needs a token, from here or from TENSORLIFT_TOKEN, or `allow_anonymous`.
    `companions` adds the config, the tokenizer and the like, and a listing.
    """
    running, url, fallback = _native.serve(
        open_model(model, lenient, hold_files=not resident, components=True, variant=variant),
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
        companions=companions,
    )
    if fallback:
        warn(f"serving without RDMA: {fallback}")
    return Server(running, url)
