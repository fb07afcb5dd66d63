"""Training metadata: the rules of decoding, what a person sees, and folders."""

import json
import os
import re
import struct
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import REAL, as_json, tensorlift

import tensorlift as package


def write(path, metadata, shapes=None):
    """Keep the order of the keys, which savers do not."""
    header, size = {"__metadata__": metadata}, 0
    for name, shape in (shapes or {}).items():
        end = size + int(np.prod(shape))
        header[name] = {"dtype": "U8", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<Q", len(text)) + text + bytes(size))
    return path


def decoded(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    value = json.loads(tensorlift("metadata", path, "--json").stdout, parse_constant=refuse)
    assert json.dumps(package.training_metadata(path)) == json.dumps(value)
    return value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" None\n", None),
        ('\t{"a": [NaN, Infinity, -Infinity, 1e999, -0.5e-3]} ', {"a": [None] * 4 + [-0.0005]}),
        (f"[{2**64 + 1}, -{10**400}]", [2**64 + 1, -(10**400)]),
        ('{"b": 1, "a": true, "b": null}', {"b": None, "a": True}),
        ('["None", "[\\"{}\\"]", " [1", "\\ud83d\\ude00\\u0000"]', [None, [{}], " [1", "😀\0"]),
    ],
)
def test_text_that_spells_a_value_becomes_it(text, value, tmp_path):
    assert json.dumps(decoded(write(tmp_path / "m", {"k": text}))) == json.dumps({"k": value})


@pytest.mark.parametrize(
    "text",
    [
        *["12e45678", "4", "True", "null", "none", "(512, 512)", '"quoted"', "", " ", "["],
        *["{'python': 1}", "[1, 2,]", "[1] [2]", "[01]", "[nan]", '["\\ud800"]', "{trigger}"],
        f"[{'1' * 5000}]",
        "[" * 127 + "]" * 127,
        "[" * 100_000 + "]" * 100_000,
        "[" + "0," * 5_000_000 + "0]",
    ],
    ids=lambda text: text[:20] + str(len(text)),
)
def test_other_text_stays_text(text, tmp_path):
    assert decoded(write(tmp_path / "m", {"k": text, "z": "None"})) == {"k": text, "z": None}


def test_depth_counts_through_strings(tmp_path):
    for inner, is_text in ("[" * 26 + "]" * 26, False), ("[" * 27 + "]" * 27, True):
        value = decoded(write(tmp_path / "m", {"k": "[" * 100 + json.dumps(inner) + "]" * 100}))[
            "k"
        ]
        for _ in range(100):
            (value,) = value
        assert value == (inner if is_text else json.loads(inner))


words = st.text().filter(lambda text: not re.match(r"\s*(None|[\[{])", text))
values = st.recursive(
    st.none() | st.booleans() | st.integers() | words | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


@given(values, st.booleans())
def test_what_python_writes_comes_back(tmp_path_factory, value, as_ascii):
    text = json.dumps([json.dumps([value], ensure_ascii=as_ascii)])
    path = write(tmp_path_factory.getbasetemp() / "written", {"k": text})
    assert json.dumps(package.training_metadata(path)) == json.dumps({"k": [[value]]})


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (None, {}),
        ({"z": "1", "metadata": '{"y": "[2]"}', "a": "3"}, {"z": "1", "y": [2], "a": "3"}),
        ({"metadata": '{"a": 1, "b": 2}', "a": "x"}, {"b": 2, "metadata": {"a": 1}, "a": "x"}),
        ({"metadata": '{"metadata": 1}'}, {"metadata": 1}),
        ({"metadata": "[1]"}, {"metadata": [1]}),
    ],
)
def test_the_members_of_a_metadata_key_move_up(metadata, expected, tmp_path):
    assert list(decoded(write(tmp_path / "m", metadata)).items()) == list(expected.items())


def screen(path, *flags):
    return re.sub(" +", " ", tensorlift("metadata", path, *flags).stdout)


@pytest.mark.parametrize(
    ("source", "lines"),
    [
        (
            "civitai+civitai",
            [
                "Base model sdxl_base_v1-0, 290640.safetensors",
                "Rank 32, alpha 32",
                "Steps 444 of 740, batch size 5",
                "Epochs 6 of 10",
                "Datasets 102 images x 2 in img",
                "Buckets ",
            ],
        ),
        (
            "rockerBOO+lora-inspector-rs",
            [
                "Network kohya-ss/lora",
                "Steps 20000 planned",
                "Learning rate U-Net 1.0, text encoder 0.5, cosine",
            ],
        ),
    ],
)
def test_real_samples(source, lines, tmp_path):
    if not REAL.exists():
        pytest.skip("there is no ../shared/real")
    sample = json.loads((REAL / source / "kohya-metadata.json").read_text())
    path = write(tmp_path / "m", sample)
    expected = {
        key: None if text == "None" else json.loads(text) if text[:1] in "[{" else text
        for key, text in sample.items()
    }
    assert list(decoded(path).items()) == list(expected.items())
    shown = screen(path)
    assert [line for line in lines if f"\n{line}" not in shown] == []
    assert shown.count("\n") <= 24


def test_tags_in_any_script_line_up_and_cannot_drive_the_terminal(tmp_path):
    evil = "\x1b]0;x\x07\x9b2J\u202e"
    tags = {"a": {" 青い空": 30, "café": 10, evil: 5, "長" * 99: 1}, "b": {"青い空": 10}}
    metadata = {"ss_tag_frequency": json.dumps(tags), "modelspec.trigger_phrase": evil, evil: evil}
    metadata["modelspec.thumbnail"] = "data:image/png;base64," + "A" * 100_000
    path = write(tmp_path / f"{evil}.safetensors", metadata)
    for words in [path, "--all"], [path, "--json"], [tmp_path], [tmp_path, "--json", "--write"]:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", screen(*words))
    assert len(screen(path, "--all")) < 2000
    assert f"Tags 青い空 40 {'█' * 26}\n café 10 {'█' * 7}\n" in screen(path)
    bars = [
        row.split("█")[0] for row in tensorlift("metadata", path).stdout.split("\n") if "█" in row
    ]
    widths = {sum(1 + (unicodedata.east_asian_width(c) == "W") for c in bar) for bar in bars}
    assert (len(bars), len(widths)) == (4, 1)


@pytest.mark.parametrize(
    ("metadata", "shapes", "lines"),
    [
        (
            None,
            {
                "lora_unet_mid_block_attentions_0_attn1_to_out_0.lora_down.weight": [4, 32],
                "lora_unet_mid_block_attentions_0_attn1_to_out_0.lora_up.weight": [32, 4],
                "lora_unet_mid_block_attentions_0_ff_net_2.lora_down.weight": [8, 32],
            },
            ["Network LoRA", "Rank 4-8 (from the tensors)", "Modules attn1_to_out_0, ff_net_2"],
        ),
        (
            {"format": "pt"},
            {f"model.layers.{i}.self_attn.q_proj.lora_A.default.weight": [16, 64] for i in (0, 11)},
            ["Rank 16 (from the tensors)", "Modules self_attn.q_proj", "format pt"],
        ),
        (
            {"lora_adapter_metadata": '{"unet.r": 2, "unet.target_modules": ["to_k", "to_v"]}'},
            {},
            ["Rank 2", "Modules to_k, to_v"],
        ),
        ({"training_info": '{"step": 500, "epoch": 3}'}, {}, ["Steps 500", "Epochs 3"]),
        (
            {
                "ot_config": '{"lora_rank": 16, "lora_alpha": 1.0,'
                '"optimizer": {"optimizer": "ADAMW"}}'
            },
            {},
            ["Rank 16, alpha 1.0", "Optimizer ADAMW"],
        ),
        (
            {
                "ss_datasets": '[7, {"subsets": "x", "bucket_info": []}]',
                "ss_tag_frequency": "[[1]]",
            },
            {},
            [],
        ),
    ],
)
def test_each_trainer_is_understood(metadata, shapes, lines, tmp_path):
    assert set(lines) <= set(screen(write(tmp_path / "m", metadata, shapes)).splitlines())


def test_settings_that_did_not_train_it_are_left_out(tmp_path):
    subsets = [{"class_tokens": "woman", "is_reg": True}, {"class_tokens": "ohwx woman"}]
    config = {"training_method": "FINE_TUNE", "lora_rank": 16, "epochs": 3}
    metadata = {"ss_datasets": json.dumps([{"subsets": subsets}]), "ot_config": json.dumps(config)}
    shown = screen(write(tmp_path / "m", metadata))
    assert "\nTrigger ohwx woman\n" in shown
    assert "Rank" not in shown


@pytest.fixture
def folder(tmp_path):
    for name in "b.SafeTensors", "a/z.safetensors", "é.safetensors", ".hidden/x.safetensors":
        write(tmp_path / name, {"ss_network_dim": "8", "name": name})
    write(tmp_path / "real.safetensors/empty.safetensors", None)
    (tmp_path / "notes.txt").write_text("not a model")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "0-alias").symlink_to("real.safetensors")
    (tmp_path / "itself").symlink_to("itself")
    return tmp_path


FOUND = ["a/z.safetensors", "b.SafeTensors", "real.safetensors/empty.safetensors", "é.safetensors"]


def test_a_folder_is_walked_once_in_order_past_bad_files(folder):
    paths = [str(folder / name) for name in FOUND]
    assert list(as_json("metadata", folder, paths[1])) == paths
    (folder / "a/bad.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    os.mkfifo(folder / "pipe.safetensors")
    result = tensorlift("metadata", folder, "absent", status=1)
    assert [row.split()[-1] for row in result.stdout.splitlines()] == ["file", *paths]
    assert len(result.stderr.splitlines()) == 3
    with pytest.warns(UserWarning, match="bad.safetensors|pipe.safetensors"):
        assert package.training_metadata(folder) == as_json("metadata", folder, status=1)


def test_write_puts_json_beside_each_file(folder):
    (folder / "b.metadata.json").symlink_to("notes.txt")
    result = tensorlift("metadata", folder, "--write")
    assert re.fullmatch(
        ".*json.bak: .*\n.*empty.safetensors: it has no metadata.*\n", result.stderr
    )
    assert (folder / "real.safetensors/empty.metadata.json").read_text() == "{}\n"
    for name in "a/z.safetensors", "b.SafeTensors", "é.safetensors":
        expected = json.dumps({"ss_network_dim": "8", "name": name}, indent=2, ensure_ascii=False)
        assert (folder / name).with_suffix(".metadata.json").read_text() == expected + "\n"
    assert (folder / "notes.txt").read_text() == "not a model"
    assert not list(folder.glob(".tensorlift*"))
    assert re.findall("Replaced .*/(.*)", result.stdout) == ["b.metadata.json"]
    assert "Replaced" not in tensorlift("metadata", folder, "--write").stdout

    write(folder / "b.safetensors", {"name": "twin"})
    assert "would be that of" in tensorlift("metadata", folder, "--write", status=1).stderr
    assert "twin" in (folder / "b.metadata.json").read_text()
