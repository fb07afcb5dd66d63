"""convert, verify, hash, doctor and a load's report agree with the command."""

import hashlib
import json
import os
import pickle

import numpy as np
import pytest
from support import tensorlift as command

import tensorlift

STATE = {name: np.full(300_000, at, "f4") for at, name in enumerate(["a.w", "a.b", "é\0"])}


def as_json(*words, status=0):
    found = json.loads(command(*words, "--json", status=status).stdout)
    found.pop("warnings", None)
    return found


def files_in(path):
    return {x.name: x.read_bytes() for x in path.iterdir()} if path.is_dir() else path.read_bytes()


@pytest.fixture
def model(tmp_path):
    tensorlift.save(STATE, f"{tmp_path}/model/", {"old": "1", "kept": "2"}, checksum=True)
    (tmp_path / "model/config.json").write_text('{"dtype": "float32"}')
    return tmp_path / "model"


def damage(model):
    content = bytearray((path := model / "model.safetensors").read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "options", "flags"),
    [
        ("out", {}, ""),
        ("out.safetensors", {"only": "a.*", "align_data": True}, "--only=a.* --align-data"),
        ("out", {"dtype": "bf16", "max_shard_size": "1MB"}, "--dtype=bf16 --max-shard-size=1MB"),
        ("out", {"metadata": {"new": "3"}, "unset": "old"}, "--set=new=3 --unset=old"),
        ("out", {"key": "a", "weights_only": True}, "--key=a --weights-only"),
    ],
)
def test_convert_writes_what_the_command_does(model, tmp_path, name, options, flags):
    ours, theirs = tmp_path / name, tmp_path / f"command-{name}"
    tensorlift.convert(model, ours, **options)
    command("convert", model, theirs, *flags.split())
    assert files_in(ours) == files_in(theirs)


@pytest.mark.parametrize("name", ["last.ckpt", "notes", "config.json", "model/config.json"])
def test_convert_leaves_another_file_alone_as_the_command_does(model, tmp_path, name):
    (other := tmp_path / name).write_text("precious")
    assert command("convert", model, other, status=None).returncode
    with pytest.raises((NotADirectoryError, ValueError), match=name):
        tensorlift.convert(model, other)
    assert other.read_text() == "precious"


@pytest.mark.parametrize("name", ["weights", "shards/model.safetensors.index.json"])
def test_an_input_that_is_its_own_output_stays_what_it_is(tmp_path, name):
    for side in "ours", "theirs":
        (tmp_path / side).mkdir()
        tensorlift.save(STATE, tmp_path / side / "weights")
        tensorlift.save(STATE, tmp_path / side / "shards", max_shard_size="2MB")
    tensorlift.convert(ours := tmp_path / "ours" / name, ours, dtype="float16")
    command("convert", theirs := tmp_path / "theirs" / name, theirs, "--dtype=F16")
    written = [each.parent if each.suffix else each for each in (ours, theirs)]
    assert files_in(written[0]) == files_in(written[1])
    assert tensorlift.inspect(written[0])["a.w"]["dtype"] == "F16"


def test_arguments_of_the_wrong_kind_are_named_before_anything_is_read(model):
    calls = {
        "report": lambda: tensorlift.load(model, report=True),
        "TraceReport": lambda: tensorlift.load_through(dict, model, report=True),
        "key": lambda: tensorlift.load(model, key=3),
        "both be paths": lambda: tensorlift.save_delta(model, STATE, model / "delta"),
    }
    for name, call in calls.items():
        with pytest.raises(TypeError, match=name):
            call()


def test_a_conversion_that_fails_or_is_cancelled_changes_nothing(model):
    def cancel(done, total):
        raise KeyboardInterrupt

    before = files_in(model)
    with pytest.raises(KeyboardInterrupt):
        tensorlift.convert(model, model, dtype="float16", progress=cancel)
    with pytest.raises(ValueError, match="only is empty"):
        tensorlift.convert(model, model, only=[])
    assert files_in(model) == before
    damage(model)
    with pytest.raises(tensorlift.DamagedError) as caught:
        tensorlift.convert(model, model)
    assert pickle.loads(pickle.dumps(caught.value)).damaged == {}
    tensorlift.convert(model, model, verify=False)
    assert tensorlift.verify(model)["verified"] == 3


def test_verify_counts_and_names_the_damage(model, tmp_path):
    assert tensorlift.verify(model) == as_json("verify", model)
    (tmp_path / "model_index.json").write_text('{"model": ["diffusers", "UNet2DModel"]}')
    damage(model)
    for path, name in (model, "é\0"), (tmp_path, "model/é\0"):
        with pytest.raises(tensorlift.DamagedError, match=r"model\.safetensors") as caught:
            tensorlift.verify(path)
        assert list(pickle.loads(pickle.dumps(caught.value)).damaged) == [name]
        assert caught.value.damaged == as_json("verify", path, status=1)["damaged"]


def test_verify_holds_a_file_against_its_stored_hash(tmp_path):
    path, state = tmp_path / "lora.safetensors", {"a": np.ones(4, "u1")}
    tensorlift.save(state, path, {"sshs_model_hash": hashlib.sha256(b"\1" * 4).hexdigest()})
    assert tensorlift.verify(path)["hashes"] == as_json("verify", path)["hashes"] != []
    with pytest.raises(tensorlift.SafetensorError, match="1 of its tensors have no checksums"):
        tensorlift.verify(path, require_checksums=True)
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with pytest.raises(tensorlift.DamagedError, match="sshs_model_hash"):
        tensorlift.verify(path)


def test_hash_and_doctor(model, tmp_path):
    tensorlift.save({"a": np.ones(1)}, small := tmp_path / "small.safetensors")
    for path in model / "model.safetensors", small:
        assert tensorlift.hash(path) == as_json("hash", path)
        assert tensorlift.hash(path)["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()
    ours, theirs = tensorlift.doctor(model), as_json("doctor", model)
    assert {k: list(v) for k, v in ours.items()} == {k: list(v) for k, v in theirs.items()}
    assert ours["uring"]["verdict"] == theirs["uring"]["verdict"]
    for call in tensorlift.hash, tensorlift.doctor, tensorlift.verify:
        with pytest.raises(FileNotFoundError, match="nothing"):
            call(os.fspath(tmp_path / "nothing"))


@pytest.mark.parametrize("call", [tensorlift.load, tensorlift.stream])
def test_a_load_gives_its_report(model, call):
    reports = []
    dict(call(model, "np", verify=True, engine="threads", report=reports.append))
    (report,) = reports
    theirs = as_json("load", model, "--verify", "--engine=threads")
    assert set(report._fields) - set(theirs) == {"transport", "rdma_bytes"}
    assert (report.engine, report.bytes, report.verified) == ("threads", theirs["bytes"], 3)
    with tensorlift.serve(model) as server:
        dict(call(server.url, "np", report=reports.append))
    assert (report.transport, reports[1].transport) == (None, "http")
    with pytest.raises(ZeroDivisionError):
        dict(call(model, "np", report=lambda _: 1 / 0))
