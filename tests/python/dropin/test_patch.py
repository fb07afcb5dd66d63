"""Rerouting safetensors. Each test has an interpreter of its own, since the imports matter."""

import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from faulty import Server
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


@pytest.mark.slow
def test_urls_are_not_fetched_while_any_patch_says_so(folder):
    script = """
        import functools, pytest, safetensors.numpy, safetensors.torch, tensorlift, torch

        def refused():
            for call in (
                lambda: safetensors.safe_open(URL, "np"),
                lambda: safetensors.safe_open(framework="pt", filename=URL),
                lambda: Handle(URL, "np"),
                lambda: safetensors.numpy.load_file(URL),
                lambda: safetensors.torch.load_file(filename=URL),
                lambda: safetensors.torch.load_model(torch.nn.Module(), URL, False),
                lambda: held(URL),
            ):
                with pytest.raises(FileNotFoundError):
                    call()

        with tensorlift.patch(urls=False):
            Handle = type("Handle", (safetensors.safe_open,), {})
            held = functools.partial(safetensors.numpy.load_file)
            refused()
            with tensorlift.patch():
                refused()
            refused()
            assert isinstance(safetensors.safe_open("m", "np"), tensorlift.safe_open)
        refused()
        tensorlift.patch()
        with tensorlift.patch(urls=False):
            refused()
        if FETCHES:
            assert held(URL)["w"].sum() == 6
            tensorlift.patch(urls=False)
            assert tensorlift.numpy.load_file(URL)["w"].sum() == 6
            tensorlift.unpatch()
            tensorlift.patch()
            assert safetensors.safe_open(URL, "np").keys() == ["w"]
    """
    with Server({"model.safetensors": (folder / "m").read_bytes()}) as server:
        for fetches in (False, True):
            python(script.replace("URL", repr(server.url)).replace("FETCHES", str(fetches)), folder)
            assert bool(server.sent) == fetches


NEWER = """
        import numpy as np, pytest, safetensors, safetensors.numpy, tensorlift
        real = safetensors.safe_open

        class Slice:
            def __init__(self, tensor): self.tensor, self.nbytes = tensor, tensor.nbytes
            def __len__(self): return len(self.tensor)
            def get_shape(self, as_tuple): return self.tensor.shape

        class newer:
            LIMIT = 7
            def __init__(self, filename, framework, device="cpu", mode=None, *, backend="mmap"):
                self.tensors = {} if "new" in str(filename) else real(filename, "np").get_tensors()
                self.given = device, mode, backend
            def __exit__(self, *_): pass
            def __contains__(self, name): return name in self.tensors
            def get_tensor(self, name, factor=1): return self.tensors[name] * factor
            def get_slice(self, name): return Slice(self.tensors[name])
            def total(self): return sum(each.sum() for each in self.tensors.values())
            @classmethod
            def from_bytes(cls, content): return len(content)

        safetensors.safe_open = newer
        safetensors.numpy.load_file = lambda *arguments, **options: "theirs"
        safetensors.numpy.save = lambda *arguments, **options: "theirs"
        tensorlift.patch()
"""


def test_what_only_a_newer_handle_has_reaches_it(folder):
    script = f"""{NEWER}
        from safetensors import safe_open
        assert (safe_open.LIMIT, safe_open.from_bytes(b"abc")) == (7, 3)
        assert safe_open("m", "np", "cpu", "lazy").given == ("cpu", "lazy", "mmap")
        assert safe_open("m", "np", backend="uring").given == ("cpu", None, "uring")
        assert safe_open("m", "pt", device="tpu:1").given == ("tpu:1", None, "mmap")
        assert isinstance(safe_open("m", "np", mode=1), safe_open)
        with safe_open(filename="m", framework="np") as file:
            assert isinstance(file, tensorlift.safe_open)
            part = file.get_slice("w")
            safetensors.numpy.save_file({{"w": np.arange(9)}}, "m")
            assert file.total() == safe_open.total(file) == 6
            assert file.get_tensor("w", 2).sum() == file.get_tensor("w", factor=2).sum() == 12
            assert "w" in file and not hasattr(file, "absent")
        assert (part.nbytes, len(part), part.get_shape(as_tuple=True)) == (32, 4, (4,))
        with pytest.raises(safetensors.SafetensorError, match="closed"):
            file.total()
        part[...]
    """
    assert reads(python(script, cwd=folder, log=True)) == 1


def test_what_only_a_newer_function_takes_reaches_it(folder):
    (folder / "new").write_bytes((folder / "m").read_bytes().replace(b"I64", b"X64"))
    script = f"""{NEWER}
        from safetensors.numpy import load_file, save
        assert load_file("m", lazy=True) == load_file("m", "cpu") == "theirs"
        assert load_file("m", backend="uring") == load_file(3) == load_file("new") == "theirs"
        assert save({{"w": np.ones(1, complex)}}) == save({{}}, {{"k": 1}}) == "theirs"
        assert safetensors.safe_open("new", "np").tensors == {{}}
        with pytest.raises(FileNotFoundError):
            load_file("absent")
        print(load_file("m")["w"].sum())
    """
    assert python(script, cwd=folder).stdout == "6\n"


def test_an_older_safetensors_may_lack_names(folder):
    script = """
        import safetensors.numpy, tensorlift
        del safetensors.numpy.load, safetensors.deserialize, safetensors.SafetensorError
        with tensorlift.patch():
            assert not hasattr(safetensors.numpy, "load")
            safetensors.numpy.load_file("m")
    """
    assert reads(python(script, cwd=folder, log=True)) == 1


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
    expected = "__main__ ['-m', 'x y'] tensorlift._dropin.patch\n"
    assert (result.returncode, result.stdout) == (3, expected)
    assert result.stderr == ""


@pytest.mark.parametrize("flags", [[], ["--no-urls"]])
def test_a_rerouted_script_fetches_urls_unless_it_is_told_not_to(folder, flags):
    (folder / "main.py").write_text(
        "import safetensors, sys; safetensors.safe_open(sys.argv[1], 'np')"
    )
    with Server({"model.safetensors": (folder / "m").read_bytes()}) as server:
        command = [sys.executable, "-m", "tensorlift.run", *flags, "main.py", server.url]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert ("FileNotFoundError" in result.stderr, not server.sent) == (bool(flags), bool(flags))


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
@pytest.mark.slow
def test_transformers_gets_identical_logits_from_our_reads(tmp_path, name, kind, order):
    script = f"""
        import glob, tensorlift
        {order}
        import torch, transformers.modeling_utils
        from tensorlift._dropin import serialize
        from tensorlift._frameworks import pytorch

        def logits(path):
            model = transformers.{kind}.from_pretrained(path)
            with torch.no_grad():
                return model, model(torch.arange(100, 132)[None]).logits

        bytes_read, files_saved = [], []
        receive, to_file = pytorch.receive, serialize.to_file

        def count_read(loaded, *shape):
            bytes_read.append(memoryview(loaded).nbytes)
            return receive(loaded, *shape)

        pytorch.receive = count_read
        serialize.to_file = lambda *arguments: files_saved.append(to_file(*arguments))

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
        assert not bytes_read
        tensorlift.save(tensorlift.load("out"), "out", {{"format": "pt"}}, "200MB", checksum=True)
        assert torch.equal(logits("out")[1], ours)
    """
    assert python(script, cwd=tmp_path).returncode == 0


def test_run_reaches_commands_and_the_processes_that_a_program_starts(folder):
    (folder / "bin").mkdir()
    (folder / "bin/sitecustomize.py").write_text("print('their own')")
    (folder / "bin/command").write_text(f"""#!{sys.executable}
import multiprocessing, subprocess, sys
READ = "import safetensors.numpy; safetensors.numpy.load_file('m')"
if __name__ == "__main__":
    exec(READ)
    subprocess.run([sys.executable, "-c", READ], check=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(exec, [READ])
    sys.exit(len(sys.argv))
""")
    (folder / "bin/command").chmod(0o755)
    variables = dict.fromkeys(["PATH", "PYTHONPATH"], str(folder / "bin")) | {"TENSORLIFT_LOG": "1"}
    for program in "command", "bin/command":
        command = [sys.executable, "-m", "tensorlift.run", program, "a", "b"]
        result = subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
        )
        assert (result.returncode, reads(result)) == (3, 3), result.stderr
        assert result.stdout.count("their own") >= 3
