"""Making deltas, and loading through them."""

import hashlib
import json
import os
import re
import shutil
import struct

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import zstandard
from faulty import Server
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT, as_json, crc32c, peak_memory
from support import tensorlift as command
from weights import bits, cloned, noise, stepped, versions

import tensorlift
from tensorlift import SafetensorError, load, save, save_delta

SAMPLES = ROOT / "tests/released"


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """Five versions, the folder that has the first, and the deltas. The third changes shapes."""
    folder, states = tmp_path_factory.mktemp("chain"), versions(3)
    last = stepped(states[2], 3) | {
        "line": noise((4, 4), torch.int32),
        "new": noise((9,), torch.half),
    }
    last |= {"cube": noise((5, 6, 70), torch.bfloat16, 1), "F32": noise((33, 130), torch.int32)}
    del last["I8"]
    states += [last, stepped(last, 4)]
    deltas = [folder / f"{number}.safetensors" for number in range(1, len(states))]
    for old, new, path in zip(states, states[1:], deltas, strict=False):
        save_delta(old, new, path)
    save(states[0], folder / "base")
    save(states[0], folder / "summed", max_shard_size="1MB", checksum=True)
    return states, folder, deltas


@pytest.mark.parametrize("base", ["base", "summed"])
def test_a_load_gives_each_version(chain, base, engine_flags):
    states, folder, deltas = chain
    engine, cache = (*(flag.partition("=")[2] for flag in engine_flags), "auto")[:2]
    for count in range(len(states)):
        try:
            loaded = load(folder / base, deltas=deltas[:count], engine=engine, cache=cache)
        except NotImplementedError as lack:
            pytest.skip(str(lack))
        assert bits(loaded) == bits(states[count])


@pytest.mark.filterwarnings("ignore:.*casting")
def test_streams_slices_and_casts_are_those_of_the_result(chain):
    states, folder, deltas = chain
    save(states[-1], folder / "last")
    slices = {
        "big": np.s_[3::7, 1400:100:-3],
        "cube": np.s_[2],
        "new": np.s_[4:],
        "F64": np.s_[:, 9],
    }
    for options in {"slices": slices}, {"dtype": "F32", "only": ["b*", "new", "F8*"]}:
        expected = bits(load(folder / "last", **options))
        assert bits(load(folder / "base", deltas=deltas, **options)) == expected
        streamed = tensorlift.stream(folder / "base", deltas=iter(deltas), budget="1MB", **options)
        assert bits(dict(streamed)) == expected


@pytest.mark.parametrize("skew", [1, 3, 4090])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_elements_may_straddle_the_disks_blocks(tmp_path, skew, dtype):
    old = {"w": noise((6_000_000 // dtype.itemsize,), dtype)}
    new = stepped(old, 1, 0.3)
    content = safetensors.torch.save(old)
    size = int.from_bytes(content[:8], "little")
    padded = content[8 : 8 + size] + b" " * skew
    (tmp_path / "base").write_bytes(struct.pack("<Q", len(padded)) + padded + content[8 + size :])
    save_delta(old, new, tmp_path / "delta")
    for cache in "keep", "bypass":
        assert bits(load(tmp_path / "base", deltas=tmp_path / "delta", cache=cache)) == bits(new)


def test_the_base_and_the_deltas_may_be_anywhere(chain):
    states, folder, deltas = chain
    files = {path.name: path.read_bytes() for path in (*deltas, folder / "base")}
    with Server(files) as server:
        remote = [f"{server.url}/{path.name}" for path in deltas]
        for base, chosen in (f"{server.url}/base", deltas), (folder / "base", remote):
            assert bits(load(base, deltas=chosen)) == bits(states[-1])
        assert bits(load(f"{server.url}/base", deltas=remote, only="new")).keys() == {"new"}


def test_the_base_may_be_below_a_key_of_a_file_of_pytorchs(tmp_path):
    old = {"turned": noise((300, 500), torch.float32).T, "plain": noise((9,), torch.int64)}
    new = stepped({name: each.contiguous() for name, each in old.items()}, 1)
    torch.save({"model": old, "epoch": torch.ones(1)}, tmp_path / "base.pt")
    save_delta(old, new, tmp_path / "delta")
    assert bits(load(tmp_path / "base.pt", key="model", deltas=[tmp_path / "delta"])) == bits(new)


@pytest.mark.parametrize("base", ["base", "summed"])
@pytest.mark.parametrize("way", ["through", "into"])
def test_live_tensors_get_the_result_or_stay_as_they_are(chain, base, way):
    states, folder, deltas = chain
    live = cloned(states[2])

    def copy(pairs):
        for name, tensor in pairs:
            live[name].copy_(tensor)

    def fill(chosen):
        if way == "into":
            return tensorlift.load_into(live, folder / base, deltas=chosen)
        return tensorlift.load_through(copy, folder / base, deltas=chosen)

    with pytest.raises(SafetensorError, match="base"):
        fill(deltas[1:2])
    assert bits(live) == bits(states[2])
    fill(deltas[:1])
    assert bits(live) == bits(states[1])


def test_the_commands_make_inspect_and_apply_one(chain, tmp_path):
    states, folder, deltas = chain
    save(states[3], tmp_path / "new", max_shard_size="1MB")
    made = as_json("delta", folder / "base", tmp_path / "new", tmp_path / "delta")
    assert made["bytes"] == (tmp_path / "delta").stat().st_size < 150_000
    shown = command("inspect", "--all", tmp_path / "delta").stdout
    base, result = re.search(r"base      (\w{64})\nresult    (\w{64})\n", shown).groups()
    assert all(words in shown for words in ("1 added and 1 removed", "removed        0 B  I8"))
    assert base in command("inspect", deltas[0]).stdout
    assert result in command("inspect", deltas[2]).stdout
    flags = "--delta", tmp_path / "delta", "--delta", deltas[3]
    command("convert", folder / "summed", tmp_path / "out.safetensors", *flags)
    assert bits(safetensors.torch.load_file(tmp_path / "out.safetensors")) == bits(states[4])
    digests = (
        as_json("load", *words, "--sha256")["sha256"]
        for words in ([folder / "base", *flags], [tmp_path / "out.safetensors"])
    )
    assert next(digests) == next(digests)
    refusal = command("delta", folder / "base", tmp_path / "new", folder / "base", status=1)
    assert "would replace one of its own models" in refusal.stderr


def test_a_model_may_be_converted_onto_itself_once(chain, tmp_path):
    states, folder, deltas = chain
    path = shutil.copy(folder / "base", tmp_path / "model.safetensors")
    command("convert", path, path, "--delta", deltas[0])
    assert "base" in command("convert", path, path, "--delta", deltas[0], status=1).stderr
    assert (bits(load(path)), os.listdir(tmp_path)) == (bits(states[1]), [path.name])


@pytest.mark.parametrize(
    ("base", "numbers", "message"),
    [
        ("base", [1], "is not that of the delta's base"),
        ("summed", [1], "not the base of this delta.* has other values"),
        ("base", [0, 0], "applied twice"),
        ("base", [1, 0], "check their order"),
        ("base", [0, 2], "check their order"),
        ("base", [3], "not the base of this delta"),
    ],
)
def test_a_wrong_base_or_order_is_refused(chain, base, numbers, message):
    _, folder, deltas = chain
    with pytest.raises(SafetensorError, match=message):
        load(folder / base, deltas=[deltas[at] for at in numbers])


def test_stale_checksums_do_not_pass_a_wrong_base(chain, tmp_path):
    states, _, deltas = chain
    save(states[0], tmp_path / "base", checksum=True)
    metadata = tensorlift.inspect(tmp_path / "base")["__metadata__"]
    safetensors.torch.save_file(states[1], tmp_path / "base", metadata)
    with pytest.raises(tensorlift.DamagedError):
        load(tmp_path / "base", deltas=deltas[:1])


def test_any_damage_to_a_delta_is_refused(tmp_path):
    old = {"w": np.arange(300, dtype="u2")}
    save(old, tmp_path / "base")
    save_delta(old, new := {"w": old["w"] ^ (old["w"] % 9 == 0)}, tmp_path / "good")
    content = (tmp_path / "good").read_bytes()
    flipped = (
        content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :] for at in range(len(content))
    )
    for bad in (*flipped, content[:-1], (tmp_path / "base").read_bytes()):
        (tmp_path / "bad").write_bytes(bad)
        live = {"w": old["w"].copy()}
        try:
            tensorlift.apply_delta(live, tmp_path / "bad")
        except SafetensorError as failure:
            message = str(failure)
        else:  # The bit was one of the header's that mean nothing.
            message = str(tmp_path / "bad") * np.array_equal(live["w"], new["w"])
            live = old
        assert message.startswith(str(tmp_path / "bad"))
        assert np.array_equal(live["w"], old["w"])


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4", "u8"])
@pytest.mark.parametrize("share", [0.2, 0.33, 0.5, 0.66, 0.8, 1])
def test_a_delta_is_hardly_larger_than_its_model(tmp_path, dtype, share):
    chooser = np.random.default_rng(0)
    old = {str(n): np.frombuffer(chooser.bytes(8 * n), dtype) for n in (*range(1, 99), 40_000)}
    new = {
        name: np.where(
            chooser.random(len(each)) < share,
            np.frombuffer(chooser.bytes(each.nbytes), dtype),
            each,
        )
        for name, each in old.items()
    }
    save(old, tmp_path / "base")
    save_delta(old, new, tmp_path / "delta")
    assert (tmp_path / "delta").stat().st_size <= 1.01 * (tmp_path / "base").stat().st_size
    np.testing.assert_equal(load(tmp_path / "base", "np", deltas=tmp_path / "delta"), new)


@pytest.mark.slow
def test_the_command_streams(tmp_path):
    for name, value in ("old", 1), ("new", 2):
        save(
            {"w": np.broadcast_to(np.uint16(value), (200, 1 << 20))}, tmp_path / name, durable=False
        )
    paths = [tmp_path / name for name in ("old", "new", "delta")]
    assert peak_memory("delta", *paths, "--no-durable") < 256 << 20
    assert np.all(load(paths[0], "np", deltas=paths[2])["w"] == 2)


def content_id(state):
    codes = {"float32": "F32", "uint16": "U16", "int8": "I8", "int64": "I64"}
    lines = (
        [len(name.encode()), name, codes[each.dtype.name], *each.shape, crc32c(each.tobytes())]
        for name, each in sorted(state.items())
    )
    return hashlib.sha256(
        "".join(" ".join(map(str, line)) + "\n" for line in lines).encode()
    ).hexdigest()


def apply_as_documented(state, path):
    """A reader from docs/deltas.md alone."""
    stored, decompressor, result = (
        safetensors.numpy.load_file(path),
        zstandard.ZstdDecompressor(),
        {},
    )
    dtypes = {"F32": "f4", "U16": "u2", "I8": "i1", "I64": "i8"}

    def varint():
        nonlocal rest
        size = next(at for at, byte in enumerate(rest) if byte < 128) + 1
        digits, rest = rest[:size], rest[size:]
        return sum((byte & 127) << 7 * at for at, byte in enumerate(digits))

    for entry in json.loads(decompressor.decompress(stored["index"].tobytes())):
        if "result" not in entry:
            continue
        tensor = np.zeros(entry["result"]["shape"], dtypes[entry["result"]["dtype"]])
        if all(
            entry.get("base", {}).get(key) == entry["result"][key] for key in ("dtype", "shape")
        ):
            tensor[...] = state[entry["name"]]
        words = tensor.reshape(-1).view(f"u{tensor.itemsize}")
        for number, begin, end in entry["blocks"]:
            rest = stored[f"blocks.{number}"][begin:end].tobytes()
            while rest:
                first, span, count = varint(), varint(), varint()
                gaps, differences, size = (
                    (varint(), varint(), varint()) if count else (0, 0, span * words.itemsize)
                )
                content, rest = rest[:size], rest[size:]
                if not count:
                    words[first : first + span] = np.frombuffer(content, words.dtype)
                    continue
                planes = decompressor.stream_reader(content, read_across_frames=True).read()
                at = first - 1
                for i in range(count):
                    zigzag = int.from_bytes(planes[i::count][:differences], "little")
                    at += (
                        int.from_bytes(planes[i::count][differences : differences + gaps], "little")
                        + 1
                    )
                    words[at] = (
                        int(words[at]) + (zigzag >> 1 ^ -(zigzag & 1))
                    ) % 256**words.itemsize
        assert f"{crc32c(tensor.tobytes()):08x}" == entry["result"]["crc"]
        result[entry["name"]] = tensor
    return result


def sample_versions():
    old = {"few": np.arange(3000, dtype="u2"), "all": np.zeros(70, "f4"), "same": np.ones(2, "i8")}
    old |= {"goes": np.ones(1, "i1"), "grows": np.ones((1, 2), "i1")}
    new = old | {"few": old["few"].copy(), "all": np.ones(70, "f4"), "grows": np.ones((2, 2), "i1")}
    new["few"][[0, 1, 700, 2999]] = 65535, 2, 300, 2998
    del new["goes"]
    return old, new | {"é": np.array(5, "i8")}


def test_the_committed_samples_open():
    old, new = sample_versions()
    delta = SAMPLES / "delta-1.safetensors"
    np.testing.assert_equal(apply_as_documented(old, delta), new)
    assert f"{content_id(old)}\nresult    {content_id(new)}" in command("inspect", delta).stdout
    tensorlift.apply_delta(old, delta)
    np.testing.assert_equal(old, new)
    np.testing.assert_equal(load(SAMPLES / "published-1", "np"), new)


ARRAYS = st.builds(
    lambda dtype, size, seed, share: (
        (np.random.default_rng(seed).random(size) < share).astype(dtype) * (seed - 2)
    ),
    st.sampled_from(["f4", "i1", "i8"]),
    st.sampled_from([0, 1, 65, 300]),
    st.integers(0, 5),
    st.sampled_from([0, 0.05, 1]),
)
STATES = st.dictionaries(st.sampled_from(["a", "index", "blocks.0"]), ARRAYS)


@given(STATES, STATES)
@settings(max_examples=200, suppress_health_check=list(HealthCheck))
def test_the_documented_reader_agrees(tmp_path, old, new):
    save(old, tmp_path / "base", durable=False)
    save_delta(old, new, tmp_path / "delta", durable=False)
    np.testing.assert_equal(apply_as_documented(old, tmp_path / "delta"), new)
    np.testing.assert_equal(load(tmp_path / "base", "np", deltas=tmp_path / "delta"), new)
    tensorlift.apply_delta(old, tmp_path / "delta")
    assert old.keys() == new.keys()
    np.testing.assert_equal({name: np.asarray(each) for name, each in old.items()}, new)


def side(size, crcs=1):
    return {"dtype": "U8", "shape": [size], "crc": "0" * 8 * crcs}


@pytest.mark.parametrize(
    ("entry", "blocks", "message"),
    [
        ({"result": side(2**40), "blocks": []}, b"", "too few elements"),
        ({"base": side(2**50), "blocks": []}, b"", "CRCs do not fit"),
        ({"result": side(2), "blocks": [[0, 0, 4]] * 2}, b"\0\1\0a", "not in the file"),
        ({"result": side(2), "blocks": [[0, 0, 4]]}, b"\2\1\0a", "does not fit its tensor"),
        (
            {"base": side(2), "result": side(2), "blocks": [[0, 0, 7]]},
            b"\0\1\1\0\1\1x",
            "malformed",
        ),
        ({"name": " " * 100_000_000}, b"", "up to 100000000 bytes"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_small_file_does_not_expand_past_the_limits(tmp_path, entry, blocks, message):
    index = zstandard.compress(json.dumps([{"name": "w", **entry}]).encode())
    tensors = {"index": np.frombuffer(index, "u1"), "blocks.0": np.frombuffer(blocks, "u1")}
    save(tensors, tmp_path / "delta", {"tensorlift.delta": "1"}, checksum=True)
    assert message in command("inspect", tmp_path / "delta", status=1).stderr


def test_a_key_makes_the_delta_of_a_part_of_two_files(tmp_path):
    old, new = versions(2)
    paths = tmp_path / "old.pt", tmp_path / "new.pt"
    for step, state in enumerate([old, new]):
        torch.save({"model": state, "moment": torch.full([9], step)}, paths[step])
    save_delta(*paths, tmp_path / "delta", key="model")
    save(old, tmp_path / "base.safetensors")
    assert bits(load(tmp_path / "base.safetensors", deltas=tmp_path / "delta")) == bits(new)
    with pytest.raises(ValueError, match="needs the paths"):
        save_delta(old, new, tmp_path / "other", key="model")
