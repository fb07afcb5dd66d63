import os
import subprocess

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["auto", "threads", "threads bypass", "uring", "uring bypass", "map"])
def engine_flags(request):
    engine, *cache = request.param.split()
    return [f"--engine={engine}", *(f"--cache={policy}" for policy in cache)]


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """Give each test a tuning store of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TENSORLIFT_CACHE", str(folder))
    monkeypatch.delenv("TENSORLIFT_TUNE", raising=False)
    return folder


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch):
    """Keep the user's secrets out of the tests, and S3 requests on this machine."""
    for name in list(os.environ):
        if name.startswith("AWS_") or name in ("HF_TOKEN", "TENSORLIFT_TOKEN", "TENSORLIFT_PEERS"):
            monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "HF_TOKEN_PATH"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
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
