import contextlib
import importlib
import os
import subprocess

import pytest
from hypothesis import settings

# It reads its settings once, and the models that it downloads are worth keeping between tests.
with contextlib.suppress(ImportError):
    importlib.import_module("huggingface_hub.constants")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["auto", "threads", "threads bypass", "uring", "uring bypass", "map"])
def engine_flags(request):
    engine, *cache = request.param.split()
    return [f"--engine={engine}", *(f"--cache={policy}" for policy in cache)]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Give each test caches of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TENSORLIFT_CACHE", str(folder))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path_factory.mktemp("hub")))
    monkeypatch.delenv("TENSORLIFT_CACHE_SIZE", raising=False)
    monkeypatch.delenv("TENSORLIFT_TUNE", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    """Keep the user's secrets out of the tests, and requests for buckets on this machine."""
    secrets = ("AWS_", "AZURE_", "GOOGLE_", "GS_", "CLOUDSDK_", "HF_TOKEN", "HUGGING_FACE_")
    secrets += ("TENSORLIFT_TOKEN", "TENSORLIFT_PEERS", "TENSORLIFT_CREDENTIALS")
    for name in list(os.environ):
        if name.startswith(secrets):
            monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "HF_TOKEN_PATH"):
        monkeypatch.setenv(name, os.devnull)
    for name in ("AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST", "AZURE_STORAGE_ENDPOINT"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """Return the paths of a certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    paths = folder / "certificate.pem", folder / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=tests"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths
