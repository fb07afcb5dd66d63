"""The command as a person and a script see it."""

import hashlib
import os
import re
import subprocess
import time

import faulty
import make_cases
import numpy as np
import pytest
from make_cases import PAIR, Tensor
from safetensors.numpy import save_file
from support import COMMAND, as_json, loaded_digests, tensorlift


@pytest.fixture
def write(tmp_path):
    def write(tensors, metadata=None, name="model.safetensors"):
        (tmp_path / name).write_bytes(make_cases.from_tensors(tensors, metadata))
        return tmp_path / name

    return write


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_load_reports_what_it_did(write):
    path = write({"a": PAIR, "b": PAIR, "c": PAIR})
    report = as_json("load", path, "--only", "a", "--only=c*")
    assert (report["tensors"], report["bytes"], report["tuned"]) == (2, 16, False)
    assert report["engine"] == "threads"
    assert report["seconds"] > 0
    assert report["reason"]
    assert "sha256" not in report
    result = tensorlift("load", path, "--sha256")
    assert f"{hashlib.sha256(PAIR.data).hexdigest()}  b\n" in result.stdout
    assert re.search(r"Loaded 3 tensors, 24 B, in [\d.]+ s: [\d.]+ GB/s", result.stdout)
    assert result.stderr == ""


@pytest.mark.parametrize("budget", ["1", "64KiB", "1.5 GB"])
def test_a_stream_gives_the_same_tensors(write, budget):
    path = write({f"t{i}": Tensor("U8", [50_000], bytes([i]) * 50_000) for i in range(200)})
    assert loaded_digests(path, ["--budget", budget]) == loaded_digests(path)


def test_inspect_sums_by_dtype_and_folds_layers(write):
    half = Tensor("BF16", [2, 3], bytes(12))
    tensors = {f"h.{i}.fc{k}.weight": half for i in range(12) for k in (1, 2)}
    tensors |= {f"h.{i}.e.{k}.w": PAIR for i in (0, 2, 3) for k in range(4)}
    tensors |= {f"odd.{i}": PAIR for i in range(1, 40, 2)}
    tensors["h.12.fc1.weight"] = Tensor("F4", [6], bytes(3))
    path = write(tensors, {"format": "pt"})
    assert rows(tensorlift("inspect", path).stdout) == [
        f"{path}: 57 tensors, 214 parameters, 547 B in 1 file",
        "",
        "dtype tensors parameters bytes",
        "F32 32 64 256 B",
        "BF16 24 144 288 B",
        "F4 1 6 3 B",
        "",
        "metadata",
        "format: pt",
        "",
        "tensor count bytes dtype shape",
        "h.{0,2..3}.e.{0..3}.w 12 96 B F32 [2]",
        "h.{0..11}.fc1.weight 12 144 B BF16 [2, 3]",
        "h.{0..11}.fc2.weight 12 144 B BF16 [2, 3]",
        "h.12.fc1.weight 1 3 B F4 [6]",
        "odd.{1,3,5,7,...,39} 20 160 B F32 [2]",
    ]
    listed = [row.split()[0] for row in rows(tensorlift("inspect", path, "--all").stdout)[11:]]
    assert sorted(listed) == sorted(tensors)
    assert listed.index("odd.9") < listed.index("odd.11")


def test_long_metadata_is_shortened_unless_asked_for(write):
    path = write({}, {"thumbnail": "x" * 5000})
    assert "xxx... (5.0 kB)" in tensorlift("inspect", path).stdout
    assert "x" * 5000 in tensorlift("inspect", path, "--all").stdout


def test_text_from_a_file_cannot_drive_the_terminal(write):
    evil = '\x1b]0;x\x07\r\x9b\x7f\u202e"\\重み'
    path = write({evil: PAIR}, {evil: evil}, name=f"{evil}.safetensors")
    outputs = [
        tensorlift(*words, path, *flags).stdout
        for words in (["inspect"], ["load", "--sha256"], ["doctor"])
        for flags in ([], ["--json"])
    ]
    outputs.append(tensorlift("load", path, "--only", f"no{evil}", status=1).stderr)
    outputs.append(tensorlift("load", path, f"--engine={evil}", status=2).stderr)
    for output in outputs:
        assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u202e]", output)
        assert "重み" in output
    assert as_json("inspect", path)["__metadata__"] == {evil: evil}


def test_a_file_name_that_is_not_utf8_still_gives_json(write, tmp_path):
    write({"a": PAIR}, name=os.fsdecode(b"caf\xe9.safetensors"))
    write({"b": PAIR}, name="other.safetensors")
    assert as_json("inspect", tmp_path)["a"]["file"] == "caf\ufffd.safetensors"


def test_doctor_tries_each_engine_on_the_path(write, tmp_path):
    assert as_json("doctor", tmp_path)["threads"]["verdict"] == "untested"
    (tmp_path / "notes.txt").write_text("no model")
    assert as_json("doctor", tmp_path)["threads"]["verdict"] == "good"
    assert "not a safetensors file" in as_json("doctor", tmp_path / "notes.txt")["model"]["detail"]
    write({"a": PAIR})
    findings = as_json("doctor", tmp_path)
    assert {"cpus", "huge_pages", "mount", "direct", "uring"} < set(findings)
    assert {findings[topic]["verdict"] for topic in ("model", "threads", "map")} == {"good"}
    assert "No such file" in tensorlift("doctor", tmp_path / "absent", status=1).stderr


def test_doctor_counts_only_the_cpus_that_the_process_may_use():
    one_cpu = {min(os.sched_getaffinity(0))}
    output = tensorlift("doctor", preexec_fn=lambda: os.sched_setaffinity(0, one_cpu)).stdout
    assert rows(output)[0].startswith("cpus slow 1 usable")
    assert rows(output)[1].startswith("-> allow more CPUs")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "usage:"),
        (["lode"], "unknown command 'lode'"),
        (["load"], "expected 'MODEL'"),
        (["load", "m", "n"], "unexpected argument 'n'"),
        (["load", "m", "--fast"], "unknown option '--fast'"),
        (["load", "m", "-xy"], "unknown option '-x'"),
        (["load", "m", "--only"], "a value must follow '--only'"),
        (["load", "m", "--threads=1.5"], "a positive whole number, not '1.5'"),
        (["load", "m", "--dtype=int8"], "one of F64, F32, F16, BF16, not 'int8'"),
        (["convert", "m", "o", "--set=k"], "KEY=VALUE, not 'k'"),
        (["convert", "m", "o.safetensors", "--max-shard-size=1GB"], "needs a folder as OUT"),
        (["diff", "a", "b", "--atol=-1"], "a number from 0 up"),
        (
            ["load", "m", "--engine=gpu"],
            "one of auto, threads, uring, map, cufile, http, not 'gpu'",
        ),
        (["load", "m", "--engine=map", "--cache=bypass"], "cannot bypass"),
        (["load", "m", "--alignment=48"], "power of two"),
        *[(["load", "m", *words], "unknown option") for words in (["--ver"], ["--thr", "2"])],
        (["load", "m", "--dty=F16"], "unknown option"),
        (["load", "m", "--dtype", "I32"], "one of F64"),
        *[(["load", "m", "--budget", size], "positive") for size in ("0", "-1", "inf", "1XB", "")],
    ],
)
def test_wrong_usage_exits_with_2(write, tmp_path, words, complaint):
    write({"a": PAIR}, name="m")
    result = tensorlift(*words, status=2, cwd=tmp_path)
    assert complaint in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", ["load", "inspect", "doctor"])
def test_help_has_an_example_for_each_command(command):
    assert f"tensorlift {command} " in tensorlift("--help").stdout
    assert f"example: tensorlift {command} " in tensorlift(command, "--help").stdout


def test_output_that_cannot_be_written_is_a_failure(write):
    with open("/dev/full", "w") as full:
        result = subprocess.run(
            [COMMAND, "inspect", write({"a": PAIR})], stdout=full, stderr=subprocess.PIPE
        )
    assert result.returncode == 1
    assert b"No space left" in result.stderr


def test_help_is_a_command_too():
    assert tensorlift("help").stdout == tensorlift("--help").stdout
    assert tensorlift("help", "pull").stdout == tensorlift("pull", "--help").stdout


def test_the_name_of_a_repository_is_answered_with_its_url(tmp_path):
    for words in ["pull", "me/it", "out"], ["pull", "me/it"], ["load", "me/it"]:
        assert "hf://me/it" in tensorlift(*words, status=1, cwd=tmp_path).stderr


def test_a_terminal_is_shown_the_time_left(tmp_path):
    def behave(request):
        time.sleep(0.05)
        return request.serve()

    ours, theirs = os.openpty()
    with faulty.Server({"model.safetensors": faulty.model_bytes(8)}, behave) as server:
        words = "--request-size=256KiB", "--queue-depth=1", "--threads=1"
        subprocess.run([COMMAND, "load", server.url, *words], stderr=theirs, check=True)
    assert re.search(rb"0:0\d left", os.read(ours, 1 << 16))
    for each in ours, theirs:
        os.close(each)


def test_a_diff_ends_with_a_total(tmp_path):
    for name, last in ("a", 3), ("b", 3.5):
        save_file({"x": np.array([1, 2, last], "f4"), "y": np.ones(5)}, tmp_path / name)
    assert tensorlift("diff", "a", "b", status=1, cwd=tmp_path).stdout.splitlines()[-1] == (
        "total: 1 of 8 compared elements differ (12.5%); the largest error is 0.5"
    )
