"""Follow the recipes in docs/architecture.md, and use the command that results."""

import functools
import http.server
import os
import re
import shlex
import shutil
import subprocess
import threading

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from support import BUILD, ROOT, examples

PAGE = "docs/architecture.md"
WEIGHTS = {"large": np.arange(3 << 20, dtype=np.float32), "small": np.arange(5, dtype=np.int8)}


def replace(path, pattern, text):
    changed, count = re.subn(pattern, lambda _: text, path.read_text(), flags=re.DOTALL)
    assert count == 1
    path.write_text(changed)


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    source = shutil.copytree(ROOT / "src", tmp_path_factory.mktemp("recipes") / "src")
    provider, scheme, container, containers, descriptor, kinds = examples(PAGE, "c")
    added = {"net/provider/toy.c": provider, "format/toy.c": container}
    added["source/descriptor.c"] = descriptor
    for name, text in added.items():
        (source / name).write_text(text)
    replace(source / "base/url.h", r'    ROW\("hf", \w+\)\n', scheme)
    replace(source / "model/shard.c", r"static const tl_container \*const .*?};\n", containers)
    replace(source / "model/open.c", r"static const source_kind source_kinds.*?};\n", kinds)
    changed = [*added, "base/url.c", "net/endpoint.c", "model/shard.c", "model/open.c"]
    # What is compiled here comes first, so the linker takes only the rest from the archive.
    words = (BUILD / "CMakeFiles/tensorlift_command.dir/link.txt").read_text().split()
    words[words.index("-o") + 1] = program = source.parent / "tensorlift"
    settings = (BUILD / "CMakeFiles/tensorlift_objects.dir/flags.make").read_text()
    flags = shlex.split(" ".join(re.findall(r"^C_\w+ = (.*)", settings, re.MULTILINE)))
    words[1:1] = "-I", source, *flags, "-Werror", *(source / name for name in changed)
    subprocess.run(words, cwd=BUILD, check=True)
    return program


def converted(command, model, folder, **options):
    subprocess.run([command, "convert", model, folder / "out.safetensors"], check=True, **options)
    return load_file(folder / "out.safetensors")


def test_the_provider(command, tmp_path, monkeypatch):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == "Bearer secret":
                super().do_GET()
            else:
                self.send_error(401)

    (tmp_path / "small").mkdir()
    save_file(WEIGHTS, tmp_path / "small/model.safetensors")
    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("TOY_SERVER", f"http://127.0.0.1:{server.server_port}")
        refused = subprocess.run([command, "inspect", "toy://small/"], capture_output=True)
        monkeypatch.setenv("TOY_TOKEN", "secret")
        loaded = converted(command, "toy://small/", tmp_path)
        server.shutdown()
    assert b"set TOY_TOKEN" in refused.stderr
    np.testing.assert_equal(loaded, WEIGHTS)


def test_the_container(command, tmp_path):
    (tmp_path / "one.toy").write_bytes(b"TOY1" + WEIGHTS["large"].tobytes())
    loaded = converted(command, tmp_path / "one.toy", tmp_path)
    np.testing.assert_equal(loaded, {"values": WEIGHTS["large"]})


def test_the_source(command, tmp_path):
    save_file(WEIGHTS, tmp_path / "in.safetensors")
    with (tmp_path / "in.safetensors").open("rb") as file:
        os.unlink(file.name)
        loaded = converted(command, f"fd:{file.fileno()}", tmp_path, pass_fds=[file.fileno()])
    np.testing.assert_equal(loaded, WEIGHTS)


def test_the_docs_name_only_files_that_exist():
    text = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    named = set(re.findall(r"`((?:src|python|cli|tests|bench|scripts)/[\w/.-]*)`", text))
    assert len(named) > 50
    missing = {name for name in named if not (ROOT / name).exists()}
    assert missing == {"src/net/provider/toy.c", "src/format/toy.c", "src/source/descriptor.c"}
