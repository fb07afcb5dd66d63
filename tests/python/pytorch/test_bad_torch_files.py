"""Files that PyTorch would never write are refused quickly, and in little memory."""

import resource
import struct
import subprocess

import pytest
from support import COMMAND
from torch_files import Code, archive, call, code, dcp_metadata, legacy, tensor

import tensorlift

ONE = tensor()
DOUBLING = b"2\x86" * 60  # Each step makes a pair of the value before it.
PICKLES = {
    "past the end of its storage": lambda: tensor(offset=1),
    "reaches past": lambda: tensor((3, 2), (2**62, 2**62)),
    "call that makes it is malformed": lambda: tensor(strides=(-3, 1)),
    "makes it is malformed": lambda: tensor(strides=(1,)),
    "limit of 1 GiB": lambda: tensor((2**20, 2**20), (0, 0)),
    "of 1 GiB and 64": lambda: tensor((2**62, 2**62), (0, 0)),
    "over the limit": lambda: [Code(tensor((2**27,), (0,)) + b"q\0"), *[Code(b"h\0")] * 9],
    "paths are over the limit": lambda: Code(ONE + DOUBLING),
    "shares its values": lambda: Code(code({(0.1,) * 63: ONE}) + DOUBLING),
    "more tensors than the limit": lambda: ["x" * 600_000, Code(ONE + DOUBLING)],
    "deeper than the limit of 1000": lambda: Code(ONE + b"\x85" * 100_000),
    "nested deeper": lambda: Code(b"(" * 1_000_000),
    "more values than the limit": lambda: Code(b"]" * 8_000_000),
    "builds more values": lambda: Code(b"N" * 8_000_000),
    "memo that is over": lambda: Code(b"Nr\xff\xff\xff\xff"),
    "not in its memo": lambda: Code(b"h\1"),
    "not on its stack": lambda: Code(b"N(\x85"),
    "cut short": lambda: Code(b"\x8e" + struct.pack("<Q", 2**63)),
    "limit of 4096": lambda: {"k" * 5000: ONE},
    "an opcode": lambda: Code(b"\xff"),
}


def run_capped(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    return subprocess.run([COMMAND, *words], capture_output=True, text=True, preexec_fn=cap)


def refusal(path):
    result = run_capped("inspect", path)
    assert result.returncode == 1, result.stderr
    assert str(path) in result.stderr
    return result.stderr


@pytest.mark.parametrize("write", [archive, legacy])
@pytest.mark.parametrize("cause", PICKLES)
def test_a_bad_pickle_is_refused(tmp_path, write, cause):
    (tmp_path / "m").write_bytes(write(Code(code([PICKLES[cause](), ONE]))))
    assert cause in refusal(tmp_path / "m")


def test_a_pickle_over_the_size_limit_is_refused_but_long_strings_do_not_count(tmp_path):
    def with_strings(size):
        string = b"B" + struct.pack("<I", size) + bytes(size)
        (tmp_path / "m").write_bytes(legacy([Code(string), ONE] * 260))
        return tmp_path / "m"

    assert "limit of 256 MiB" in refusal(with_strings(1 << 20))
    with pytest.warns(UserWarning, match="plain values"):
        assert len(tensorlift.load(with_strings((1 << 20) + 1))) == 260


def test_plain_values_that_are_shared_without_end_are_left_out(tmp_path):
    (tmp_path / "m").write_bytes(archive({"w": ONE, "x": Code(b"}" + DOUBLING)}))
    result = run_capped("inspect", tmp_path / "m")
    assert (result.returncode, "left out" in result.stderr) == (0, True)


@pytest.mark.parametrize("write", [archive, legacy])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, write):
    content = write({"w": ONE})
    for size in range(len(content)):
        (tmp_path / "m").write_bytes(content[:size])
        with pytest.raises(tensorlift.SafetensorError, match=str(tmp_path)):
            tensorlift.load(tmp_path / "m", "numpy")


def test_a_storage_is_held_against_the_file(tmp_path):
    for content, cause in (
        (archive(tensor(count=7)), "larger than what the file has"),
        (legacy(tensor(count=7)), "cut short"),
        (legacy(tensor((2,), (1,), count=5)), "does not have the length"),
        (archive(ONE).replace(b"data/0", b"data/1"), 'lacks the storage "0"'),
        (archive(ONE, {"data.pkm": b""}).replace(b"pkm", b"pkl"), "two entries"),
        (archive(ONE, {"DATA.PKL": b""}), "two entries"),
        (archive(ONE) * 2, "name its folder"),
        (archive(ONE, {"byteorder": b"middle"}), "byte order"),
        (archive(ONE).replace(b"data.pkl", b"data.npy"), "has no data.pkl"),
    ):
        (tmp_path / "m").write_bytes(content)
        assert cause in refusal(tmp_path / "m")


def test_names_and_globals_stay_text_in_a_terminal(tmp_path):
    (tmp_path / "m").write_bytes(archive({"\x1b[2J": ONE, "x": call("\x1b[2J.y"), "z": "\x1b"}))
    result = run_capped("inspect", tmp_path / "m")
    assert (result.returncode, "\x1b" in result.stdout) == (0, False)


@pytest.mark.parametrize(
    ("shape", "starts", "path", "cause"),
    [
        ((4, 3), [(0, 0)], "0.distcp", "leave a hole"),
        ((4, 3), [(0, 0), (1, 0)], "0.distcp", "or overlap"),
        ((3, 3), [(0, 0), (2, 0)], "0.distcp", "lies outside"),
        ((2**40, 3), [(0, 0)], "0.distcp", "leave a hole"),
        ((6, 3), [(0, 0), (2, 0), (4, 0)], "0.distcp", "truncated"),
        ((2, 3), [(0, 0)], "../0.distcp", "climbs out"),
        ((2, 3), [(0, 0)], "1.distcp", "is missing"),
    ],
)
def test_bad_distributed_metadata_is_refused(tmp_path, shape, starts, path, cause):
    blob = archive(ONE)
    (tmp_path / "0.distcp").write_bytes(2 * blob)
    (tmp_path / ".metadata").write_bytes(dcp_metadata(shape, starts, len(blob), path))
    assert cause in refusal(tmp_path)


def test_a_tile_that_is_not_what_the_metadata_says_is_refused(tmp_path):
    (tmp_path / "0.distcp").write_bytes(blob := archive(tensor((3, 2), (2, 1))))
    (tmp_path / ".metadata").write_bytes(dcp_metadata((2, 3), [(0, 0)], len(blob)))
    with pytest.raises(tensorlift.SafetensorError, match=r'0\.distcp: tensor "w": what this file'):
        tensorlift.load(tmp_path, "numpy")
