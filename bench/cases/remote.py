"""Loads from servers on loopback. Each server has the model in its page cache."""

import dataclasses
import os
from pathlib import Path

from fixtures import releases, servers
from runner.checks import check_loads
from runner.jobs import Job, with_variables
from runner.results import MIB, Bench

ALLOWANCE = 128  # MiB beyond the loaded bytes


def load(bench: Bench, name: str, url: str, *flags: str, under: tuple[str, ...] = ()) -> Job:
    command = [*under, bench.jobs.build / "tensorlift", "load", url, "--json", *flags]
    return Job(name, bench.llama(), "cached", command)


def peer(bench: Bench, library: str, way: str, url: str) -> Job:
    local = bench.jobs.python(library, way, bench.llama(), "cached")
    command = [*local.command[:4], url, *local.command[5:]]
    return dataclasses.replace(local, command=command)


def served(bench: Bench) -> None:
    jobs, model = bench.jobs, bench.llama()
    cpus = min(len(os.sched_getaffinity(0)), 32)
    program = jobs.build / "bench/bare_send"
    bare = [
        Job(f"bare, {count} connections{note}", model, "cached", [program, model, count, unsent])
        for count in (cpus, 2 * cpus, 4 * cpus)
        for unsent, note in ((0, ""), (MIB, ", lowat"))
    ]
    with (
        servers.tensorlift(jobs.build, model) as (url, _),
        servers.tensorlift(jobs.build, model, "--resident") as (resident_url, _),
    ):
        ours = load(bench, "tensorlift from serve", url)
        resident = load(bench, "tensorlift from serve --resident", resident_url)
        cast = load(bench, "tensorlift from serve, to F32", url, "--dtype=F32")
        bench.at_least("From serve", ours, bare, 0.85)
        bench.timer.survey("Other ways from serve", [resident, cast])
        check_loads(jobs, [ours, resident, cast])
    bench.memory("from serve", ours, ours.size, ALLOWANCE)
    bench.memory("from serve, with a cast", cast, 2 * ours.size, ALLOWANCE)


def nginx(bench: Bench) -> None:
    jobs, model = bench.jobs, bench.llama().resolve()
    (port,) = servers.free_ports(1)
    site = f"""server {{
        listen 127.0.0.1:{port};
        root "{model.parent}";
        location ~ ^/late(/.*) {{ echo_sleep 0.02; echo_exec $1; }}
    }}"""
    url = f"http://127.0.0.1:{port}/{model.name}"
    with servers.nginx(jobs.build, site, port):
        ours = load(bench, "tensorlift", url)
        late = load(bench, "tensorlift, 20 ms later", f"http://127.0.0.1:{port}/late/{model.name}")
        others = [peer(bench, "curl", way, url) for way in ("views", "pread")]
        bench.at_least("From nginx", ours, others, 2)
        bench.at_least("With 20 ms added to each request", late, [ours], 0.7)
        check_loads(jobs, [ours, late])


def s3(bench: Bench) -> None:
    jobs, model = bench.jobs, bench.llama()
    url = f"s3://models/{model.name}"
    with servers.seaweedfs(jobs.build, Path(bench.folder)) as server:
        if not server.put(model.name, model):
            raise RuntimeError("the S3 server does not take the model")
        os.sync()
        under = with_variables(server.environment)
        ours = load(bench, "tensorlift", url, under=under)
        others = [peer(bench, "runai", threads, url) for threads in ("2", "8", "16")]
        for other in others:
            other.command = [*under, *other.command]
        bench.at_least("From S3", ours, others, 1)
        program = releases.command("1.0", jobs.build.parent)
        old = Job("version 1.0", model, "cached", [*under, program, "load", url, "--json"])
        bench.at_least("From S3", ours, [old], 0.95)
        check_loads(jobs, [ours])


CASES = (served, nginx, s3)
