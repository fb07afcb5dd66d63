"""The figures of diff, compared with NumPy's."""

import make_cases
import numpy as np
import pytest
from safetensors.numpy import save_file
from support import as_json, tensorlift


@pytest.fixture
def pair(tmp_path):
    def write(a, b):
        paths = tmp_path / "a.safetensors", tmp_path / "b.safetensors"
        for tensors, path in zip((a, b), paths, strict=True):
            save_file({name: np.asarray(value) for name, value in tensors.items()}, path)
        return paths

    return write


@pytest.mark.parametrize("size", [1, 513, 2_500_001])
@pytest.mark.parametrize(
    "dtypes", ["f2 f2", "f4 f2", "f8 f4", "i1 u1", "i2 u2", "i4 f4", "u4 i8", "u8 u8", "? f2"]
)
def test_the_figures_are_numpys_in_double(pair, size, dtypes):
    generator = np.random.default_rng(size)
    signal = generator.uniform(20, 100, size)
    a = signal.astype(dtypes.split()[0])
    b = (signal + generator.uniform(2, 9, size)).astype(dtypes.split()[1])
    a *= a.dtype.type(-1 if a.dtype.kind == "i" else 1)
    found = as_json("diff", *pair({"w": a}, {"w": b}), status=1)["tensors"]["w"]
    a, b = a.astype(np.float64), b.astype(np.float64)
    expected = {
        "max_abs": np.abs(a - b).max(),
        "mse": np.mean((a - b) ** 2),
        "snr_db": 10 * np.log10((a @ a) / ((a - b) @ (a - b))),
        "cosine": (a @ b) / np.sqrt((a @ a) * (b @ b)),
        "mismatches": size,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=1e-9)


def test_nan_and_infinity_are_counted_and_never_zeroed(pair):
    nan, inf = np.nan, np.inf
    a = [nan, inf, -inf, nan, inf, 0.0, 0.0, 3.0]
    b = [nan, inf, inf, 0.0, nan, -inf, -0.0, 4.0]
    result = as_json("diff", *pair({"w": a}, {"w": b}), "--atol=1e300", status=1)["tensors"]["w"]
    assert (result["nonfinite_mismatches"], result["max_abs"], result["mse"]) == (4, 1, 0.5)
    alone = as_json("diff", *pair({"w": [nan]}, {"w": [1.0]}), status=1)["tensors"]["w"]
    assert (alone["nonfinite_mismatches"], alone["max_abs"], alone["cosine"]) == (1, None, None)
    same = as_json("diff", *pair({"w": a}, {"w": a}))["tensors"]["w"]
    assert (same["max_abs"], same["snr_db"], same["cosine"]) == (0, None, 1)


def test_large_integers_and_imaginary_parts_differ_exactly(pair):
    a = {"i": np.array([2**63 - 1]), "c": np.array([1 + 2j], np.complex64)}
    b = {"i": np.array([2**63 - 2]), "c": np.array([1 + 5j], np.complex64)}
    found = as_json("diff", *pair(a, b), status=1)["tensors"]
    assert {name: entry["max_abs"] for name, entry in found.items()} == {"c": 3, "i": 1}


def test_f4_is_decoded(pair):
    a, b = pair({}, {"w": [0.5, -6.0, 1.5, 0.0]})
    a.write_bytes(make_cases.from_json({"w": make_cases.entry("F4", [4], [0, 2])}, b"\xf1\x83"))
    assert as_json("diff", a, b, "--atol=1e-9")["same"]


def test_names_shapes_and_dtypes_that_differ_come_with_the_worst_first(pair):
    a = {"same": [1.0], "near": [1.0], "far": [1.0], "nan": [1.0], "cast": [1.0], "shape": [1.0]}
    b = a | {"near": [1.5], "far": [9.0], "nan": [np.nan], "cast": [1], "shape": [[1.0]]}
    paths = pair(a | {"a\x1b": 1}, b | {"b": 1})
    result = as_json("diff", *paths, status=1)
    assert (result["only_a"], result["only_b"]) == (["a\x1b"], ["b"])
    assert list(result["tensors"]) == ["shape", "nan", "far", "near", "cast", "same"]
    assert result["tensors"]["shape"]["max_abs"] is None
    text = tensorlift("diff", *paths, status=1).stdout
    for words in ("F64 [1] in A, F64 [1, 1] in B", "F64 in A, I64 in B", "1 NaN", "only in B"):
        assert words in text
    assert "\x1b" not in text
    assert "same" not in text


@pytest.mark.parametrize(
    ("flags", "status"),
    [("", 1), ("--atol=.5", 0), ("--atol=.49", 1), ("--rtol=.25", 0), ("--rtol=.1 --atol=.2", 1)],
)
def test_tolerances_decide_the_exit_status(pair, flags, status):
    paths = pair({"w": np.float32([1.5])}, {"w": [2.0]})
    assert as_json("diff", *paths, *flags.split(), status=status)["same"] == (status == 0)
