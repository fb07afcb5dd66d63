"""Which files of a folder are the model, what a save calls its own, and what is said about it."""

import json
import os
import struct
import threading
import warnings

import numpy as np
import pytest
from faulty import Request, Server
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from support import as_json
from support import tensorlift as command

import tensorlift

INDEX = "model.safetensors.index.json"
UNET = "diffusion_pytorch_model"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def fill(folder, files, value=0):
    """A list makes a file of tensors with those names, and a dict an index."""
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        if isinstance(content, dict):
            (folder / name).write_text(json.dumps({"weight_map": content}))
        else:
            save_file({each: np.full(2, value, "f4") for each in content}, folder / name)
    return folder


def load(model):
    """Return the names and the warnings, which Python and the command must agree on."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        names = "".join(sorted(tensorlift.load(model, "numpy")))
    messages = [str(each.message) for each in caught]
    assert all(each.filename == __file__ for each in caught)
    result = command("load", model, "--json")
    assert json.loads(result.stdout)["warnings"] == messages
    assert result.stderr == "".join(f"tensorlift: warning: {each}\n" for each in messages)
    return names, "\n".join(messages)


def save(folder, shard_size):
    """Save two tensors, and return the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tensorlift.save(dict.fromkeys("cd", np.ones(2, "f4")), folder, max_shard_size=shard_size)
    return "\n".join(str(each.message) for each in caught)


def two(pattern, names="ab"):
    return {pattern.format(f"0000{i + 1}-of-00002"): [name] for i, name in enumerate(names)}


def indexed(files, index=INDEX):
    return files | {index: {name: file for file, names in files.items() for name in names}}


SET = two("model-{}.safetensors")
WITH_SIDE_FILE = indexed({"model.safetensors": ["a"], "model_mtp.safetensors": ["b"]})
MISTRAL = {"consolidated.safetensors": ["x", "y"]}
SPELLINGS = [
    "model-{}.safetensors",
    "model_{}.safetensors",
    "model.safetensors-{}.safetensors",
    "model.fp16-{}.safetensors",
    "model-{}.fp16.safetensors",
    "consolidated-{}.safetensors",
    "adapter_model-{}.safetensors",
    UNET + ".fp16-{}.safetensors",
    UNET + "-{}.non_ema.safetensors",
    "Llama-3.1-{}.bf16.safetensors",
]


@pytest.mark.parametrize(
    ("files", "names", "warning"),
    [
        (WITH_SIDE_FILE, "ab", None),
        (indexed({"model.safetensors": ["a", "b"]}), "ab", None),
        (indexed({"model.safetensors": ["a"]}) | {"model.safetensors": ["a", "c"]}, "ac", INDEX),
        (WITH_SIDE_FILE | {"model.safetensors": ["c"]}, "c", INDEX),
        (indexed(SET) | {"model.safetensors": ["c"]}, "c", INDEX),
        (SET | {"model.safetensors": ["c"]}, "c", "model-00001"),
        ({"model.safetensors": ["a"], "model.fp16.safetensors": ["a"]}, "a", None),
        ({"model.safetensors": ["a"], "optimizer.safetensors": ["b"]}, "a", None),
        (indexed(SET) | {"model-00001-of-00001.safetensors": ["c"]}, "ab", "00001-of-00001"),
        (indexed(SET) | {"model_mtp.safetensors": ["c"]}, "ab", "model_mtp"),
        (indexed(SET) | MISTRAL, "ab", None),
        (SET | MISTRAL, "ab", "second copy of the model in consolidated"),
        (SET | two("consolidated-{}.safetensors", "xy"), "ab", "second copy"),
        (indexed(SET) | indexed(MISTRAL, "consolidated.safetensors.index.json"), "ab", "consol"),
        ({f"{UNET}.safetensors": ["a"], f"{UNET}.fp16.safetensors": ["a"]}, "a", "fp16"),
        ({"vae.safetensors": ["a"], "unet.safetensors": ["b"]}, "ab", "merged"),
        (SET | {"adapter_model.safetensors": ["c"]}, "abc", "merged"),
    ],
)
def test_the_choice_among_a_folders_files(tmp_path, files, names, warning):
    found, message = load(fill(tmp_path, files))
    assert found == names
    assert warning in message if warning else message == ""


@pytest.mark.parametrize("pattern", SPELLINGS)
@pytest.mark.parametrize("missing", [0, 1])
def test_a_missing_shard_is_noticed_in_every_spelling(tmp_path, pattern, missing):
    files = two(pattern)
    assert load(fill(tmp_path, files)) == ("ab", "")
    name = list(files)[missing]
    (tmp_path / name).unlink()
    with pytest.raises(tensorlift.SafetensorError, match=f"{name} is missing"):
        tensorlift.load(tmp_path, "numpy")


@pytest.mark.parametrize(
    "index", ["safetensors.index.fp16.json", "safetensors.fp16.index.json", "fp16" + INDEX[5:]]
)
def test_the_index_of_a_variant_counts_when_that_is_all_there_is(tmp_path, index):
    files = two(UNET + ".fp16-{}.safetensors")
    fill(tmp_path, indexed(files, f"{UNET}.{index}") | {next(iter(files)): ["a", "omitted"]})
    assert load(tmp_path) == ("ab", "")
    fill(tmp_path, indexed(two(UNET + "-{}.safetensors", "cd"), UNET + INDEX[5:]))
    assert load(tmp_path) == ("cd", "")


def test_a_stale_index_is_called_that(tmp_path):
    fill(tmp_path, SET | {INDEX: {"a": "model-00001-of-00013.safetensors"}})
    assert "stale, since" in command("inspect", tmp_path, status=1).stderr
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    assert "stale," not in command("inspect", tmp_path, status=1).stderr


def test_a_url_follows_the_index_that_names_the_single_file(tmp_path):
    def contents(files):
        return {path.name: path.read_bytes() for path in fill(tmp_path / "m", files).iterdir()}

    with Server(contents(WITH_SIDE_FILE)) as server:
        assert load(server.url + "/") == ("ab", "")
        tensorlift.pull(server.url + "/", tmp_path / "copy")
        assert load(tmp_path / "copy") == ("ab", "")
        server.files = contents(indexed(SET))
        assert INDEX in load(server.url + "/")[1]


def test_a_slow_open_of_a_url_does_not_mix_two_versions(tmp_path):
    def version(value):
        fill(tmp_path, SET, value)
        index = json.dumps({"metadata": {"step": value}, "weight_map": indexed(SET)[INDEX]})
        return {name: (tmp_path / name).read_bytes() for name in SET} | {INDEX: index.encode()}

    first, second = SET
    new = version(2)

    def replace_between_shards(request):
        if request.name == second and server.files != new:
            while not any(first in path for path, *_ in server.requests):
                pass
            server.files = new
        Request.serve(request)

    with Server(version(1), replace_between_shards) as server:
        loaded = tensorlift.load(server.url + "/", "numpy")
    assert [tensor[0] for tensor in loaded.values()] == [2, 2]


def test_convert_says_what_the_index_omits(tmp_path):
    fill(tmp_path / "m", indexed(SET) | {next(iter(SET)): ["a", "mtp.head"]})
    (warning,) = as_json("convert", tmp_path / "m", tmp_path / "out")["warnings"]
    assert '1 tensor is left out, which the shards have and the index omits: "mtp.head"' in warning


@pytest.mark.parametrize("size", [8, 100])
@pytest.mark.parametrize(
    "files",
    [
        WITH_SIDE_FILE,
        indexed({"model.safetensors": ["a", "b"]}),
        indexed(SET) | indexed(MISTRAL, "consolidated.safetensors.index.json"),
    ],
)
def test_a_save_replaces_the_checkpoint_that_a_load_would_read(tmp_path, files, size):
    fill(tmp_path, files)
    said = save(tmp_path, size)
    assert load(tmp_path)[0] == "cd"
    kept = {name for path in tmp_path.glob("*.safetensors") for name in load_file(path)}
    assert kept - {"x", "y"} == {"c", "d"}
    assert ("x" in kept) == bool(said) == ("consolidated.safetensors" in files)


@pytest.mark.parametrize("size", [8, 100])
@pytest.mark.parametrize(
    "older",
    ["model.fp16.safetensors", "consolidated.safetensors", "model-00003-of-00007.safetensors"],
)
def test_a_save_names_the_older_copies_that_it_leaves(tmp_path, older, size):
    fill(tmp_path, indexed(SET) | {older: ["x"]})
    assert save(tmp_path, size).endswith(f"may still load the older weights in {older}")
    assert (tmp_path / older).exists()


def test_a_save_says_that_it_replaces_tensors_that_no_load_gave(tmp_path):
    fill(tmp_path, indexed(SET) | {next(iter(SET)): ["a", "mtp.head"]})
    assert "have 1 tensor that their index omits" in save(tmp_path, 8)


def test_a_save_beside_an_adapters_config_says_what_peft_looks_for(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "PEFT looks for adapter_model.safetensors" in save(tmp_path, 100)


@pytest.mark.parametrize("stem", [UNET, "adapter_model"])
def test_the_name_that_a_library_looks_for_is_kept(tmp_path, stem):
    name = f"{stem}.safetensors"
    folder = fill(tmp_path / "m", {name: ["a", "b"]})
    tensorlift.save({"a": np.ones(2), "b": np.ones(2)}, folder)
    assert os.listdir(folder) == [name]
    assert load_file(folder / name)["a"].all()
    for source in (folder, folder / name):
        assert as_json("convert", source, tmp_path / "out", "--dtype=F16")["warnings"] == []
        assert os.listdir(tmp_path / "out") == [name]
    said = as_json("convert", folder, tmp_path / "out", "--max-shard-size=16")["warnings"]
    assert ["PEFT reads only one file" in each for each in said] == [True] * (stem != UNET)
    expected = [*two(stem + "-{}.safetensors"), name + ".index.json"]
    assert sorted(os.listdir(tmp_path / "out")) == expected


def test_a_model_that_is_saved_beside_its_adapter_does_not_replace_that(tmp_path):
    fill(tmp_path, {"adapter_model.safetensors": ["lora_A"]})
    with pytest.warns(UserWarning, match="adapter_model.safetensors stays as it was"):
        tensorlift.save({"w": np.ones(2)}, tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["adapter_model.safetensors", "model.safetensors"]


@pytest.mark.parametrize("stem", [UNET, "adapter_model", "pytorch_lora_weights"])
def test_some_names_in_common_are_no_ground_to_replace_a_model(tmp_path, stem):
    fill(tmp_path, {f"{stem}.safetensors": ["a", "b"]})
    with pytest.warns(UserWarning, match=f"{stem}.safetensors stays as it was"):
        tensorlift.save({"a": np.ones(2), "c": np.ones(2)}, tmp_path)
    assert sorted(load_file(tmp_path / f"{stem}.safetensors")) == ["a", "b"]
    (tmp_path / "model.safetensors").unlink()
    tensorlift.save({name: np.ones(2) for name in "abc"}, tmp_path)
    assert os.listdir(tmp_path) == [f"{stem}.safetensors"]


@pytest.mark.parametrize("source", [f"{UNET}.fp16.safetensors", "ema.safetensors"])
def test_converting_a_file_into_its_folder_keeps_the_model_beside_it(tmp_path, source):
    fill(fill(tmp_path, {f"{UNET}.safetensors": ["a"]}, 1), {source: ["a"]}, 2)
    assert "stays as it was" in command("convert", tmp_path / source, tmp_path).stderr
    assert load_file(tmp_path / f"{UNET}.safetensors")["a"][0] == 1
    assert load_file(tmp_path / "model.safetensors")["a"][0] == 2


def test_a_sharded_adapter_can_be_merged_in_place(tmp_path):
    fill(tmp_path, indexed(two("adapter_model-{}.safetensors"), INDEX.replace("m", "adapter_m", 1)))
    assert command("convert", tmp_path, tmp_path).stderr == ""
    assert os.listdir(tmp_path) == ["adapter_model.safetensors"]
    assert load(tmp_path) == ("ab", "")


def test_a_conversion_says_when_its_folder_reads_as_more_than_its_output(tmp_path):
    source = fill(tmp_path / "in", {"adapter_model.safetensors": ["a"]})
    output = fill(tmp_path / "out", {"optimizer.safetensors": ["b"]})
    assert "also has optimizer.safetensors" in command("convert", source, output).stderr


def test_a_model_can_be_sharded_beside_the_index_of_mistrals_copy(tmp_path):
    copy = indexed(two("consolidated-{}.safetensors", "xy"), "consolidated.safetensors.index.json")
    fill(tmp_path, copy | {"model.safetensors": ["a", "b"]})
    command("convert", tmp_path, tmp_path, "--max-shard-size=8")
    assert load(tmp_path)[0] == "ab"
    assert {*copy, INDEX} < set(os.listdir(tmp_path))


def test_a_damaged_index_beside_the_single_file_is_mentioned(tmp_path):
    (fill(tmp_path, {"model.safetensors": ["a"]}) / INDEX).write_text("{")
    names, said = load(tmp_path)
    assert names == "a"
    assert f"{INDEX}: " in said
    assert "this index is passed over" in said


@pytest.mark.parametrize("status", [400, 410, 501])
def test_a_server_that_fails_on_the_index_still_gives_the_single_file(tmp_path, status):
    content = (fill(tmp_path, {"m": ["a"]}) / "m").read_bytes()

    def behave(request):
        return request.answer(status) if request.path.endswith(".json") else request.serve()

    with Server({"model.safetensors": content}, behave) as server:
        names, said = load(server.url + "/")
    assert names == "a"
    assert "this index is passed over" in said


def test_the_first_metadata_key_comes_with_the_format(tmp_path):
    def metadata(name):
        with safe_open(tmp_path / name, "numpy") as handle:
            return {k: v for k, v in handle.metadata().items() if "crc32c" not in k}

    tensorlift.save({"w": np.ones(2)}, tmp_path / "summed", checksum=True)
    assert metadata("summed") == {"format": "pt"}
    tensorlift.save({"w": np.ones(2)}, tmp_path / "own", {"a": "b"}, checksum=True)
    assert metadata("own") == {"a": "b"}
    tensorlift.save({"w": np.ones(2)}, tmp_path / "bare")
    for flags, expected in [
        (["--checksum"], {"format": "pt"}),
        (["--set=a=b"], {"a": "b", "format": "pt"}),
        (["--set=format=np"], {"format": "np"}),
        (["--set=a=b", "--unset=format"], {"a": "b"}),
    ]:
        command("convert", tmp_path / "bare", tmp_path / "out.safetensors", *flags)
        assert metadata("out.safetensors") == expected


@pytest.mark.parametrize("name", [INDEX, "weights.map"])
def test_tensors_do_not_overwrite_an_index(tmp_path, name):
    fill(tmp_path, indexed(SET, name))
    for save in (tensorlift.save, tensorlift.save_async, tensorlift.numpy.save_file):
        with pytest.raises(tensorlift.SafetensorError, match="this is an index"):
            save({"w": np.ones(2)}, tmp_path / name)
    with pytest.raises(tensorlift.SafetensorError, match="this is an index"):
        tensorlift.Recorder(tmp_path / name)
    assert load(tmp_path / name) == ("ab", "")


@pytest.mark.parametrize(("path", "words"), [("~/out/", "home folder"), ("-/", "standard output")])
def test_what_a_shell_would_expand_is_not_taken_literally_in_silence(
    tmp_path, monkeypatch, path, words
):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match=words):
        tensorlift.save({"w": np.ones(2)}, path)
    tensorlift.save({"w": np.ones(2)}, "./" + path)
    assert words in command("convert", "--", "./" + path, path.rstrip("/")).stderr


def test_a_warning_that_is_an_error_stops_the_save(tmp_path):
    with pytest.raises(UserWarning, match="infinite"):
        tensorlift.save({"w": np.full(2, 1e9)}, tmp_path / "m.safetensors", dtype="float16")
    assert os.listdir(tmp_path) == []


def test_a_link_to_a_blob_of_the_hub_cache_is_replaced_and_others_are_followed(tmp_path):
    cache = tmp_path / "models--owner--name"
    (cache / "snapshots/0123").mkdir(parents=True)
    fill(cache / "blobs", {"abcd": ["old"]})
    fill(tmp_path / "blobs", {"abcd": ["old"]})
    snapshot = cache / "snapshots/0123/model.safetensors"
    snapshot.symlink_to("../../blobs/abcd")
    (tmp_path / "to-snapshot").symlink_to(snapshot)
    (tmp_path / "other").symlink_to("blobs/abcd")
    for link in (tmp_path / "to-snapshot", snapshot, tmp_path / "other"):
        assert snapshot.is_symlink() or link.name == "other"
        tensorlift.save({"new": np.ones(2)}, link)
        assert list(load_file(link)) == ["new"]
        assert link.is_symlink() == (link.name == "other")
    assert list(load_file(cache / "blobs/abcd")) == ["old"]


def test_metadata_keeps_each_file_that_it_replaces(tmp_path):
    save_file({"w": np.ones(2)}, tmp_path / "style.safetensors", {"ss_steps": "10"})
    sidecar = tmp_path / "style.metadata.json"
    for notes, backup in [("first", ".bak"), ("second", ".2.bak")]:
        sidecar.write_text(notes)
        assert sidecar.name + backup in command("metadata", tmp_path, "--write").stderr
        assert (tmp_path / (sidecar.name + backup)).read_text() == notes
    assert command("metadata", tmp_path, "--write").stderr == ""
    assert len(os.listdir(tmp_path)) == 4


@pytest.mark.parametrize(("value", "data"), [(1234, b"x"), ("1234", b""), ({"a": ["\n", 1]}, b"x")])
def test_lenient_metadata_comes_from_a_file_that_cannot_be_loaded(tmp_path, value, data):
    tensor = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}
    header = json.dumps({"w": tensor, "__metadata__": {"ss_steps": value, "b": "c"}}).encode()
    path = tmp_path / "m.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    command("metadata", path, status=1)
    command("load", path, "--lenient", status=1)
    shown = as_json("metadata", path, "--lenient")
    assert shown == {"ss_steps": value if isinstance(value, dict) else "1234", "b": "c"}
    assert "only its metadata" in command("metadata", path, "--lenient").stderr
    with pytest.warns(UserWarning, match="only its metadata"):
        assert tensorlift.training_metadata(path, lenient=True) == shown


def test_the_last_check_of_a_url_load_can_be_cancelled(tmp_path):
    def stall_at_the_check(request):
        if request.end == 1 and request.name == list(SET)[1]:
            is_checking.set()
            request.stall()
        else:
            Request.serve(request)

    def cancel(done, total):
        if is_checking.is_set():
            raise InterruptedError

    is_checking = threading.Event()
    files = {path.name: path.read_bytes() for path in fill(tmp_path, indexed(SET)).iterdir()}
    with Server(files, stall_at_the_check) as server, pytest.raises(InterruptedError):
        tensorlift.load(server.url + "/", "numpy", progress=cancel)
