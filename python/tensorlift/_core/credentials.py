"""Credentials from the clouds' own packages, for TENSORLIFT_CREDENTIALS=sdk.

The library calls `obtain` on any thread. Those packages may ask a metadata address or a token
service, which is why nothing here runs unless the user says so.
"""

import calendar
import importlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

# botocore tells no expiry, and renews its credentials ten minutes before it at the latest.
_BOTOCORE_LIFETIME = 600


class Credentials(NamedTuple):
    access_key: str = ""
    secret_key: str = ""
    token: str = ""
    expires_at: int = 0
    failure: str = ""


def _open_botocore() -> Callable[[], Credentials]:
    source = importlib.import_module("botocore.session").get_session().get_credentials()
    if source is None:
        raise LookupError("it finds none; for a public bucket, set TENSORLIFT_CREDENTIALS=none")

    def get() -> Credentials:
        keys = source.get_frozen_credentials()
        expires_at = int(time.time()) + _BOTOCORE_LIFETIME
        return Credentials(keys.access_key, keys.secret_key, keys.token or "", expires_at)

    return get


def _open_google_auth() -> Callable[[], Credentials]:
    scopes = ["https://www.googleapis.com/auth/devstorage.read_write"]
    source = importlib.import_module("google.auth").default(scopes=scopes)[0]
    transport = importlib.import_module("google.auth.transport.requests")

    def get() -> Credentials:
        if not source.valid:
            source.refresh(transport.Request())
        expires_at = calendar.timegm(source.expiry.timetuple()) if source.expiry else 0
        return Credentials(token=source.token, expires_at=expires_at)

    return get


def _open_azure_identity() -> Callable[[], Credentials]:
    source: Any = importlib.import_module("azure.identity").DefaultAzureCredential()

    def get() -> Credentials:
        token = source.get_token("https://storage.azure.com/.default")
        return Credentials(token=token.token, expires_at=token.expires_on)

    return get


class _Sdk(NamedTuple):
    package: str
    variables: tuple[str, ...]  # What the names of its settings start with.
    open: Callable[[], Callable[[], Credentials]]


_SDKS = {
    "s3": _Sdk("botocore", ("AWS_",), _open_botocore),
    "gs": _Sdk("google-auth[requests]", ("GOOGLE_", "CLOUDSDK_"), _open_google_auth),
    "az": _Sdk("azure-identity", ("AZURE_",), _open_azure_identity),
}

# Each source caches its credentials, so it is kept for as long as its settings stay the same.
_sources: dict[str, tuple[object, Callable[[], Credentials]]] = {}
_locks = [threading.Lock()]


def _forget() -> None:
    _sources.clear()
    _locks[0] = threading.Lock()


os.register_at_fork(after_in_child=_forget)


def obtain(url: bytes, were_refused: bool) -> Credentials:
    scheme = url.partition(b":")[0].decode().lower()
    if (sdk := _SDKS.get(scheme)) is None:
        return Credentials()
    settings = {name: value for name, value in os.environ.items() if name.startswith(sdk.variables)}
    try:
        with _locks[0]:
            if were_refused or scheme not in _sources or _sources[scheme][0] != settings:
                _sources[scheme] = settings, sdk.open()
            return _sources[scheme][1]()
    except ImportError as cause:
        return Credentials(failure=f"TENSORLIFT_CREDENTIALS=sdk needs {sdk.package}: {cause}")
    except Exception as cause:
        return Credentials(failure=f"{sdk.package} says: {cause}")
