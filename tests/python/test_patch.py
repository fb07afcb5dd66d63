"""Rerouting safetensors. Each test has an interpreter of its own, since the imports matter."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from support import hub_model, python


@pytest.fixture
def folder(tmp_path):
    safetensors.numpy.save_file({"w": np.arange(4)}, tmp_path / "m")
    return tmp_path


def reads(result):
    return result.stderr.count("tensorlift: reading")


@pytest.mark.parametrize("order", ["{patch}; {imports}", "{imports}; {patch}"])
def test_names_are_rerouted_whenever_they_were_bound_and_can_be_restored(folder, order):
    start = order.format(
        patch="import tensorlift; tensorlift.patch(); tensorlift.patch()",
        imports="from safetensors import safe_open, SafetensorError; "
        "from safetensors.numpy import load_file, save",
    )
    script = f"""
        {start}
        import pickle, sys, numpy as np, safetensors
        from tensorlift.numpy import load_file as ours
        assert "torch" not in sys.modules and "jax" not in sys.modules

        def use():
            assert safe_open("m", framework="np").get_tensor("w").sum() == 6
            assert load_file("m")["w"].sum() == safetensors.numpy.load_file("m")["w"].sum() == 6
            try:
                safe_open("m", "np").get_tensor("absent")
            except SafetensorError as error:
                assert isinstance(pickle.loads(pickle.dumps(error)), safetensors.SafetensorError)
                return isinstance(error, tensorlift.SafetensorError)

        assert use() is True
        turned = np.arange(6).reshape(2, 3).T
        assert (safetensors.numpy.load(save({{"w": turned}}))["w"] == turned).all()
        assert not isinstance(safe_open("m", "tf"), tensorlift.safe_open)
        tensorlift.unpatch()
        assert use() is False
        ours("m")
    """
    assert reads(python(script, cwd=folder, log=True)) == 5


def test_a_function_that_is_held_out_of_reach_is_rerouted_for_a_with_block(folder):
    script = """
        import safetensors.numpy, tensorlift
        held = [safetensors.numpy.load_file]
        with tensorlift.patch():
            with tensorlift.patch():
                held[0]("m")
            held[0]("m")
        held[0]("m")
    """
    assert reads(python(script, cwd=folder, log=True)) == 2


@pytest.mark.parametrize("words", [["app/main.py"], ["-m", "app.main"]])
def test_a_script_runs_rerouted_with_no_change(folder, words):
    (folder / "app").mkdir()
    (folder / "app/main.py").write_text(
        "import atexit, os, pickle, sys, safetensors\n"
        "class State: pass\n"
        "atexit.register(pickle.dumps, State())\n"
        "assert os.path.isabs(__file__)\n"
        "print(__name__, sys.argv[1:], type(safetensors.safe_open('m', 'np')).__module__)\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "tensorlift.run", *words, "-m", "x y"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "__main__ ['-m', 'x y'] tensorlift._patch\n")
    assert result.stderr == ""


@pytest.mark.parametrize(
    ("name", "kind", "order"),
    [
        (
            "openai-community/gpt2",
            "AutoModelForCausalLM",
            "pass",
        ),
        ("google-bert/bert-base-uncased", "AutoModelForMaskedLM", "tensorlift.patch()"),
    ],
)
def test_transformers_gets_identical_logits_from_our_reads(tmp_path, name, kind, order):
    script = f"""
        import glob, tensorlift
        {order}
        import torch, transformers.modeling_utils
        from tensorlift import _open, _serialize

        def logits(path):
            model = transformers.{kind}.from_pretrained(path)
            with torch.no_grad():
                return model, model(torch.arange(100, 132)[None]).logits

        bytes_read, files_saved = [], []
        read, to_file = _open._File.read, _serialize.to_file

        def count_read(*arguments):
            loaded = read(*arguments)
            bytes_read.append(memoryview(loaded).nbytes)
            return loaded

        _open._File.read = count_read
        _serialize.to_file = lambda *arguments: files_saved.append(to_file(*arguments))

        with tensorlift.patch():
            model, ours = logits("{hub_model(name)}")
            size = sum(parameter.nbytes for parameter in model.parameters())
            assert sum(bytes_read) >= size
            model.save_pretrained("out", max_shard_size="200MB")
            assert len(files_saved) == len(glob.glob("out/*.safetensors")) > 1
            assert torch.equal(logits("out")[1], ours)
            assert sum(bytes_read) >= 2 * size
        tensorlift.unpatch()
        bytes_read.clear()
        assert torch.equal(logits("{hub_model(name)}")[1], ours)
        assert torch.equal(logits("out")[1], ours)
        tensorlift.save(tensorlift.load("out"), "out", {{"format": "pt"}}, "200MB", checksum=True)
        assert torch.equal(logits("out")[1], ours)
        assert not bytes_read
    """
    assert python(script, cwd=tmp_path).returncode == 0
