"""Errors and their classes travel between processes."""

import contextlib
import errno
import pickle

import numpy as np
import pytest
import safetensors
from support import python

import tensorlift
from tensorlift import _errors


@pytest.mark.parametrize("is_patched", [False, True])
@pytest.mark.parametrize(
    ("kind", "code", "built_in"),
    [
        ("", 0, Exception),
        ("index", 0, IndexError),
        ("argument", 0, ValueError),
        ("memory", 0, MemoryError),
        ("", errno.EACCES, PermissionError),
    ],
)
def test_a_fresh_process_unpickles_the_class_and_the_error(kind, code, built_in, is_patched):
    with tensorlift.patch() if is_patched else contextlib.nullcontext():
        made = _errors.from_library(kind, code, "the cause")
    made.add_note("a note")
    assert pickle.loads(pickle.dumps(type(made))) is type(made)
    script = f"""
        import pickle
        kind, error = pickle.loads({pickle.dumps((type(made), made))!r})
        import safetensors, tensorlift
        assert type(error) is kind and issubclass(kind, {built_in.__name__})
        assert issubclass(kind, tensorlift.SafetensorError)
        print(error, error.__notes__, getattr(error, "errno", 0))
        print(issubclass(kind, safetensors.SafetensorError))
    """
    assert python(script).stdout == f"the cause ['a note'] {code}\n{is_patched}\n"


def test_a_process_without_safetensors_unpickles_an_error_of_the_patch():
    with tensorlift.patch():
        made = _errors.error("the cause", IndexError)
    assert isinstance(made, safetensors.SafetensorError)
    script = f"""
        import pickle, sys
        sys.modules["safetensors"] = None
        print(isinstance(pickle.loads({pickle.dumps(made)!r}), IndexError))
    """
    assert python(script).stdout == "True\n"


def test_a_missing_model_keeps_its_errno(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        tensorlift.inspect(tmp_path / "absent")
    assert pickle.loads(pickle.dumps(caught.value)).errno == errno.ENOENT


@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.slow
def test_an_error_in_a_data_loaders_worker_reaches_its_parent(tmp_path, context):
    tensorlift.save({"w": np.ones(2)}, tmp_path / "m")
    (tmp_path / "samples.py").write_text(
        "import safetensors, tensorlift\n"
        "def read(batch):\n"
        "    with tensorlift.patch():\n"
        "        return safetensors.safe_open('m', 'pt').get_slice('w')[7]\n"
    )
    script = f"""
        import safetensors, samples, torch
        options = dict(num_workers=1, multiprocessing_context="{context}", timeout=300)
        try:
            list(torch.utils.data.DataLoader([0], collate_fn=samples.read, **options))
        except safetensors.SafetensorError as error:
            print(isinstance(error, IndexError))
    """
    assert python(script, cwd=tmp_path).stdout == "True\n"
