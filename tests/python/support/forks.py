"""Ranks that are forks of one script, since importing PyTorch takes longer than their jobs do."""

import itertools
import os
import subprocess
import sys
import traceback
import warnings
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

STORES = itertools.count()


def start(size, job, *arguments):
    """Return the ranks' process ids. A size of 0 is one process with no group."""
    store, children = f"file://{os.getcwd()}/store-{next(STORES)}", []
    for rank in range(max(size, 1)):
        if child := os.fork():
            children.append(child)
            continue
        try:
            if size:
                dist.init_process_group("gloo", store, timedelta(seconds=60), size, rank)
            job(dist.group.WORLD if size else None, rank, *arguments)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return children


def outcomes(children):
    return {os.waitpid(child, 0)[1] for child in children}


def run(size, job, *arguments):
    assert outcomes(start(size, job, *arguments)) == {0}


def main(jobs):
    """The script's arguments are a folder to work in, the name of a job, and numbers for that."""
    torch.set_num_threads(1)
    warnings.filterwarnings("error", module="__main__", category=UserWarning)
    os.chdir(sys.argv[1])
    jobs[sys.argv[2]](*map(int, sys.argv[3:]))


def run_script(script, folder, job):
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    variables = {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": "lo"}
    environment = os.environ | variables | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, script, folder, *job.split()]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr[-8000:]
