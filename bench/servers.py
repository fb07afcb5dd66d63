"""Real servers on loopback, for the benchmark and the tests. scripts/install-servers gets them."""

import getpass
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class MissingError(Exception):
    """The server's program is not installed."""


def program(build: Path, path: str) -> Path:
    found = build.resolve().parent / "servers" / path
    if not found.exists():
        raise MissingError(f"{found.name} is missing; scripts/install-servers gets it")
    return found


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in taken]


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command: Sequence[object], **options: Any) -> Iterator["subprocess.Popen[str]"]:
    """The process gets a group of its own, so that its workers end with it."""
    words = [str(word) for word in command]
    with subprocess.Popen(words, text=True, process_group=0, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until(is_ready: Callable[[], bool], process: "subprocess.Popen[str]", log: Path) -> None:
    deadline = time.monotonic() + 90
    while not is_ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"the server does not start:\n{log.read_text()[-3000:]}")
        time.sleep(0.05)


@contextmanager
def tensorlift(
    build: Path, model: object, *flags: object, **options: Any
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    command = [build / "tensorlift", "serve", model, *flags]
    with running(command, stdout=subprocess.PIPE, **options) as process:
        assert process.stdout
        url = process.stdout.readline().strip()
        if not url:
            raise RuntimeError("tensorlift serve does not start")
        yield url, process


@contextmanager
def nginx(build: Path, servers: str, port: int) -> Iterator[None]:
    """`servers` goes into the http block, and must listen on the port."""
    binary = program(build, "nginx/usr/sbin/nginx")
    echo = program(build, "nginx/usr/lib/nginx/modules/ngx_http_echo_module.so")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            load_module {echo};
            user {getpass.getuser()};
            daemon off;
            pid nginx.pid;
            worker_processes auto;
            events {{ worker_connections 1000; }}
            http {{
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                access_log off;
                sendfile on;
                tcp_nopush on;
                {servers}
            }}
        """)
        log = folder / "log"
        with running([binary, "-p", folder, "-c", "nginx.conf", "-e", log]) as process:
            wait_until(lambda: listens(port), process, log)
            yield


@dataclass
class S3:
    """It has the bucket "models", and refuses a request that is not signed with these keys."""

    endpoint: str
    key: str = "testing-key"
    secret: str = "testing/secret+of+no+value"

    @property
    def environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def put(self, key: str, file: Path | None = None) -> bool:
        command = ["curl", "-sf", "-o/dev/null", "-m600", "--aws-sigv4", "aws:amz:us-east-1:s3"]
        command += ["-u", f"{self.key}:{self.secret}", "-Hx-amz-content-sha256: UNSIGNED-PAYLOAD"]
        command += ["-gT", str(file)] if file else ["-XPUT"]
        url = f"{self.endpoint}/models/{urllib.parse.quote(key)}"
        # A test may have chosen another libcurl for the client under test.
        environment = {name: os.environ[name] for name in os.environ.keys() - {"LD_LIBRARY_PATH"}}
        return subprocess.run([*command, url], env=environment).returncode == 0


@contextmanager
def seaweedfs(build: Path, parent: Path) -> Iterator[S3]:
    binary = program(build, "seaweedfs/bin/weed")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    s3 = S3(f"http://127.0.0.1:{ports['s3.port']}")
    keys = [{"accessKey": s3.key, "secretKey": s3.secret}]
    identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    with tempfile.TemporaryDirectory(dir=parent) as name, (Path(name) / "log").open("w") as log:
        folder = Path(name).resolve()
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        command = [binary, "server", "-s3", "-s3.config=s3.json", "-dir=.", "-ip=127.0.0.1"]
        command += ["-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"]
        command += ["-volume.max=32", "-master.volumeSizeLimitMB=2048", "-volume.minFreeSpace=0"]
        command += ["-filer.localSocket=filer.socket", "-s3.localSocket=s3.socket"]
        command += [f"-{name}={port}" for name, port in ports.items()]
        with running(command, cwd=folder, stdout=log, stderr=log) as process:
            wait_until(lambda: s3.put(""), process, folder / "log")
            wait_until(lambda: s3.put("ready", folder / "s3.json"), process, folder / "log")
            yield s3
