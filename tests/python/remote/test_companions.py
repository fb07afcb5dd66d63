"""The files beside the weights, in pull, convert and serve."""

import json
import os
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import pytest
from faulty import INDEX, Server, model_bytes, preloading, read_files, sharded_files, write_files
from stores import S3, Hub
from support import as_json, tensorlift

import tensorlift as package

NAME = "model.safetensors"
WEIGHTS = {NAME: model_bytes(1)}
COMPANIONS = {
    "config.json": b'{\r\n "torch_dtype" : "float32"\r\n}',
    "tokenizer.model": os.urandom(200_000),
    "modeling é.py": b"raise SystemExit",
    "empty.txt": b"",
    "1_Pooling/config.json": b"{}",
    "a/b/c.txt": b"deep",
    "a/b/mel.bin": b"filters",
    "spk_dict.pt": b"voices",
    "vocab.pt.json": b"{}",
}
OTHERS = dict.fromkeys(
    [
        *("pytorch_model.bin", "pytorch_model.bin.index.json", "tf_model.h5", "64-8bits.tflite"),
        *(
            "flax_model.msgpack",
            "rust_model.ot",
            "model.Q4.gguf",
            "model.ckpt.meta",
            "optimizer.pt",
        ),
        *(
            "onnx/model.onnx",
            "onnx/config.json",
            "original/params.json",
            "original/x/consolidated.00.pth",
        ),
        *(".gitattributes", ".git/config", "a/.env", "consolidated.safetensors"),
    ],
    b"left out",
)


@pytest.fixture
def hub(monkeypatch):
    with Hub(WEIGHTS | COMPANIONS | OTHERS) as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server


def test_a_pull_brings_the_small_files_and_no_other_formats(hub, tmp_path):
    hub.page_size = 4
    assert as_json("pull", "hf://me/it", tmp_path)["warnings"] == []
    assert read_files(tmp_path) == WEIGHTS | COMPANIONS
    assert not any(path.stat().st_mode & 0o111 for path in tmp_path.glob("*.*"))


@pytest.mark.parametrize("words", [["hf://me/it", "--weights-only"], [f"hf://me/it/{NAME}"]])
def test_a_pull_of_a_file_or_of_the_weights_brings_nothing_else(hub, words, tmp_path):
    tensorlift("pull", *words, tmp_path)
    assert read_files(tmp_path) == WEIGHTS


def test_other_safetensors_files_are_left_out_with_a_warning(hub, tmp_path):
    hub.files |= {"value_head.safetensors": b"", f"checkpoint-5/{NAME}": b"", "checkpoint-5/a": b""}
    with pytest.warns(UserWarning, match="left out: value_head.safetensors, checkpoint-5/"):
        package.pull("hf://me/it", tmp_path)
    assert read_files(tmp_path) == WEIGHTS | COMPANIONS


@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_pull_updates_its_own_files_and_keeps_the_user_s(
    hub, has_attributes, tmp_path, monkeypatch
):
    if not has_attributes:
        source = "#include <errno.h>\nint lsetxattr(void) { errno = ENOTSUP; return -1; }"
        monkeypatch.setenv(*preloading(tmp_path, source).popitem())
    folder = write_files(tmp_path / "out", {"empty.txt": b"mine from the start"})
    (tmp_path / "target").write_bytes(b"linked")
    (folder / "tokenizer.model").symlink_to(tmp_path / "target")
    tensorlift("pull", "hf://me/it", folder)
    (folder / "config.json").write_bytes(b"edited")
    hub.files |= dict.fromkeys(COMPANIONS, b"newer")
    report = as_json("pull", "hf://me/it", folder)
    assert report["resumed_bytes"] == report["bytes"]
    assert report["warnings"][0].endswith(": config.json, empty.txt, tokenizer.model")
    mine = {
        "empty.txt": b"mine from the start",
        "config.json": b"edited",
        "tokenizer.model": b"linked",
    }
    found = {
        name: content for name, content in read_files(folder).items() if ".tensorlift" not in name
    }
    assert found == WEIGHTS | dict.fromkeys(COMPANIONS, b"newer") | mine


CLIMBING = [
    "../up.txt",
    "a/../../up.txt",
    "/tmp/up.txt",
    "..",
    "a//../../b",
    "nul\0",
    "line\n",
    "x" * 300,
]


def test_no_name_in_a_listing_climbs_out_of_the_folder(hub, tmp_path, monkeypatch):
    hub.files = WEIGHTS | dict.fromkeys(CLIMBING, b"evil")
    hub.list = lambda *_: (list(hub.files), "")
    with S3({f"m/{name}": content for name, content in hub.files.items()}) as s3:
        s3.list = lambda *_: (list(s3.files), "")
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.url)
        for url in ("hf://me/it", "s3://bucket/m/"):
            tensorlift("pull", url, tmp_path / "x/y")
            assert read_files(tmp_path) == {f"x/y/{NAME}": WEIGHTS[NAME]}
            assert read_files(package.fetch(url)) == WEIGHTS


def test_a_server_that_cannot_list_is_asked_for_the_usual_names(tmp_path):
    files = sharded_files() | {"config.json": b"{}", "tokenizer.json": b"{}"}
    with Server(files | {"unusual.txt": b"a"}) as server:
        assert as_json("pull", server.url, tmp_path)["warnings"] == []
    assert read_files(tmp_path) == files


def test_a_server_that_has_every_name_gives_no_companions(tmp_path):
    def behave(request):
        request.server.files.setdefault(request.name, b"<html>Welcome</html>")
        request.serve()

    with Server(dict(WEIGHTS), behave) as server:
        assert "a file for any name" in as_json("pull", server.url, tmp_path)["warnings"][-1]
    assert read_files(tmp_path) == WEIGHTS


def test_a_companion_that_keeps_failing_fails_the_pull_before_the_folder_changes(hub, tmp_path):
    hub.intercept = lambda request: request.name.endswith("c.txt") and request.answer(400)
    assert "a/b/c.txt" in tensorlift("pull", "hf://me/it", tmp_path, status=1).stderr
    assert read_files(tmp_path) == {}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "model", WEIGHTS | COMPANIONS | OTHERS)


def test_a_conversion_to_a_folder_carries_them_over(folder, tmp_path):
    tensorlift("convert", folder, tmp_path / "same")
    assert read_files(tmp_path / "same") == WEIGHTS | COMPANIONS
    tensorlift("convert", folder, tmp_path / "bare", "--weights-only")
    tensorlift("convert", folder / NAME, tmp_path / "bare")
    tensorlift("convert", folder, tmp_path / "bare" / NAME)
    assert read_files(tmp_path / "bare") == WEIGHTS


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\r\n "torch_dtype" : "float32"\r\n}', '{\r\n "torch_dtype" : "bfloat16"\r\n}'),
        ('\ufeff{"dtype":"float16","a":NaN}', '\ufeff{"dtype":"bfloat16","a":NaN}'),
        ('{"a":{"dtype":"float32"},"dtype":null}', '{"a":{"dtype":"bfloat16"},"dtype":null}'),
        ('{"quantization_config":{"dtype":"float16"},"dtype":"int8","b":"float32"}', None),
        ('{"dtype":"float32"', None),
        ("", None),
    ],
)
def test_a_cast_corrects_the_dtype_in_the_config_and_nothing_else(folder, before, after, tmp_path):
    (folder / "config.json").write_bytes(before.encode())
    for out in (tmp_path / "out", folder):
        assert as_json("convert", folder, out, "--dtype=BF16")
        assert (out / "config.json").read_bytes().decode() == (after or before)


def test_a_conversion_keeps_the_user_s_files_and_says_so(folder, tmp_path):
    out = write_files(tmp_path / "out", {"config.json": b'{"mine": 1}'})
    [warning] = as_json("convert", folder, out, "--dtype=F16")["warnings"]
    assert warning.endswith("config.json")
    assert (out / "config.json").read_bytes() == b'{"mine": 1}'


def test_a_conversion_into_a_subfolder_does_not_nest(folder):
    for _ in range(2):
        tensorlift("convert", folder, folder / "out")
        assert read_files(folder / "out") == WEIGHTS | COMPANIONS


def test_a_crowded_folder_gives_only_the_usual_companions(folder, tmp_path):
    write_files(folder, {f"logs/{i}.txt": b"" for i in range(1001)})
    assert "more than 1000" in as_json("convert", folder, tmp_path / "out")["warnings"][0]
    assert set(read_files(tmp_path / "out")) == {NAME, "config.json", "tokenizer.model"}


def test_what_is_no_small_file_is_left_out_with_a_warning(folder, tmp_path):
    os.mkfifo(folder / "pipe")
    (folder / "broken").symlink_to("nowhere")
    with (folder / "data.csv").open("wb") as file:
        file.truncate(1 << 40)
    warnings = as_json("convert", folder, tmp_path / "out")["warnings"]
    assert [warning.split(":")[0] for warning in warnings] == [
        str(folder / name) for name in ("broken", "data.csv", "pipe")
    ]
    assert read_files(tmp_path / "out") == WEIGHTS | COMPANIONS


def get(url, name):
    try:
        with urllib.request.urlopen(url + urllib.parse.quote(name)) as response:
            return response.read()
    except urllib.error.HTTPError as error:
        return error.code


def test_a_server_has_them_only_on_request(folder):
    with package.serve(folder) as server:
        assert {get(server.url, name) for name in ["", *COMPANIONS, *OTHERS]} == {404}


@pytest.mark.parametrize("resident", [False, True])
def test_a_server_lists_them_and_a_pull_from_it_is_whole(folder, resident, tmp_path):
    with package.serve(folder, companions=True, resident=resident) as server:
        assert {get(server.url, name) for name in [*OTHERS, "onnx/", "../model/config.json"]} == {
            404
        }
        assert json.loads(get(server.url, "a/")) == [{"name": "b", "type": "directory"}]
        assert json.loads(get(server.url, "a/b/")) == [
            {"name": "c.txt", "type": "file", "size": 4},
            {"name": "mel.bin", "type": "file", "size": 7},
        ]
        package.pull(server.url, tmp_path / "copy")
    assert read_files(tmp_path / "copy") == WEIGHTS | COMPANIONS


def test_a_server_follows_no_link_out_of_the_folder(folder, tmp_path):
    write_files(tmp_path, {"secret": b"hush", "model2/x": b"hush", "away/notes.txt": b"hush"})
    links = {"vocab.json": "../secret", "b.txt": "../model2/x", "c.txt": "a/.env", "d": "../away"}
    for name, target in (links | {"inside.txt": "a/b/c.txt"}).items():
        (folder / name).symlink_to(target)
    with pytest.warns(UserWarning, match="leaves the model's folder"):
        server = package.serve(folder, companions=True)
    with server:
        assert {get(server.url, name) for name in [*links, "d/notes.txt"]} == {404}
        assert get(server.url, "inside.txt") == b"deep"
        (folder / "config.json").unlink()
        (folder / "config.json").symlink_to("../secret")
        assert get(server.url, "config.json") == COMPANIONS["config.json"]


def test_a_server_follows_links_within_an_entry_of_the_hub_s_cache(hub, tmp_path):
    snapshot = Path(package.fetch("hf://me/it"))
    entry = snapshot.parents[1]
    write_files(
        entry.parent,
        {"models--a--b/blobs/1": b"hush", "blobs/ab/cd": b"shared", "blobs/ab/ef": b"hush"},
    )
    (snapshot / "other.txt").symlink_to("../../../models--a--b/blobs/1")
    (snapshot / "stranger.txt").symlink_to("../../../blobs/ab/ef")
    (entry / "blobs" / ("1" * 64)).symlink_to("../../blobs/ab/cd")
    (snapshot / "shared.txt").symlink_to(f"../../blobs/{'1' * 64}")
    with pytest.warns(UserWarning, match="leaves"):
        server = package.serve(snapshot, companions=True)
    with server:
        package.pull(server.url, tmp_path)
    assert read_files(tmp_path) == WEIGHTS | COMPANIONS | {"shared.txt": b"shared"}


def test_companions_gives_a_folder_without_downloading_weights(hub, folder):
    assert read_files(package.companions("hf://me/it")) == COMPANIONS
    assert hub.cdn.sent < 210_000
    assert package.companions(folder) == package.companions(folder / NAME) == str(folder)


def test_an_index_has_the_companions_of_its_folder(tmp_path):
    files = sharded_files() | COMPANIONS
    with package.serve(write_files(tmp_path / "in", files) / INDEX, companions=True) as server:
        package.pull(server.url + INDEX, tmp_path / "out")
    assert read_files(tmp_path / "out") == files


@pytest.mark.filterwarnings("error")
def test_what_came_with_the_old_model_goes_if_the_new_one_lacks_it(hub, tmp_path):
    package.pull("hf://me/it", tmp_path)
    package.pull("hf://me/it", tmp_path / "a/b")
    write_files(tmp_path, {"empty.txt": b"edited", "mine.txt": b""})
    before = read_files(tmp_path)
    hub.files = {"adapter_model.safetensors": model_bytes(1, 2), "adapter_config.json": b"{}"}
    package.pull("hf://me/it", tmp_path / "a")
    before |= {f"a/{name}": content for name, content in hub.files.items()}
    hub.files = WEIGHTS | {name: COMPANIONS[name] for name in ("config.json", "a/b/c.txt")}
    hub.files["a/new.txt"] = before["a/new.txt"] = b"new"
    package.pull("hf://me/it", tmp_path)
    gone = {"tokenizer.model", "modeling é.py", "spk_dict.pt", "vocab.pt.json", "a/b/mel.bin"}
    assert read_files(tmp_path) == {k: v for k, v in before.items() if k not in gone}


def test_a_config_whose_dtype_cannot_be_corrected_is_named(tmp_path):
    write_files(tmp_path / "in", WEIGHTS | {"config.json": b'{"dtype": "float32",}'})
    said = tensorlift("convert", tmp_path / "in", tmp_path / "out", "--dtype=BF16").stderr
    assert "config.json: this is not JSON in UTF-8, so its dtype is not corrected" in said


def test_a_damaged_file_of_the_hub_s_cache_is_not_pulled(hub, tmp_path):
    with open(os.path.join(package.fetch("hf://me/it"), NAME), "r+b") as blob:
        blob.seek(5000)
        blob.write(b"damage")
    said = tensorlift("pull", "hf://me/it", tmp_path / "out", status=1).stderr
    assert "the cached file has the SHA-256" in said
    assert not (tmp_path / "out" / NAME).exists()


def test_a_cached_copy_is_not_converted_unnoticed(hub):
    with Server(WEIGHTS) as server:
        ours = package.fetch(server.url)
    assert "cached copy" in tensorlift("convert", ours, ours, "--checksum", status=1).stderr
    theirs = package.fetch("hf://me/it")
    assert "in the Hub's cache" in tensorlift("convert", theirs, theirs, "--checksum").stderr
