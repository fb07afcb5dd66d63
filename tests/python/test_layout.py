"""The source keeps the order of the table in docs/architecture.md."""

import re
import subprocess

from support import BUILD, ROOT

LAYERS = re.findall(r"^\| `src/(\w+)/`", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
INPUT_AND_OUTPUT = {"file", "listing", "machine", "mount", "path", "system", "writing"}


def includes(folder):
    for path in sorted((ROOT / folder).rglob("*.[ch]")):
        for quote, name in re.findall(
            r'^\s*#\s*include ([<"])(.+)[>"]', path.read_text(), re.MULTILINE
        ):
            yield path, quote, name


def is_upward(user, used):
    return LAYERS.index(used) < LAYERS.index(user)


def test_the_table_has_every_folder():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())


def test_a_folder_includes_only_those_below_it():
    ours = [
        (path, name)
        for path, quote, name in includes("src")
        if quote == '"' or name.split("/")[0] in LAYERS
    ]
    assert len(ours) > 100
    assert [
        (path.name, name) for path, name in ours if is_upward(path.parent.name, name.split("/")[0])
    ] == []


def test_a_folder_calls_only_those_below_it():
    """A public header would let a call go up with no include to show it."""
    objects = BUILD / "CMakeFiles/tensorlift_objects.dir"
    files = [f"{path.relative_to(ROOT)}.o" for path in ROOT.glob("src/*/*.c")]
    listing = subprocess.check_output(["nm", "-APg", *files], cwd=objects, text=True)
    symbols = re.findall(r"^src/(\w+)/\S+ (tl_\w+) (\w)", listing, re.MULTILINE)
    homes = {name: folder for folder, name, kind in symbols if kind != "U"}
    assert len(homes) > 100
    assert {
        (folder, name) for folder, name, _ in symbols if is_upward(folder, homes[name])
    } == set()


def test_the_library_cannot_change_the_environment():
    for library in (BUILD / "libtensorlift.a", *(BUILD / "python").rglob("_native*.so")):
        imports = subprocess.check_output(["nm", "-uP", library], text=True)
        names = set(re.findall(r"^\w+", imports, re.MULTILINE))
        assert "getenv" in names
        assert not names & {"setenv", "putenv", "unsetenv", "clearenv", "environ", "__environ"}


def test_the_format_does_no_input_or_output():
    used = {name for _, _, name in includes("src/format")}
    assert "base/error.h" in used
    assert not used & {f"base/{name}.h" for name in INPUT_AND_OUTPUT}


def test_front_ends_and_public_headers_use_no_private_header():
    for folder in ("cli", "python", "examples", "include"):
        for path, quote, name in includes(folder):
            assert "/" not in name if quote == '"' else name.split("/")[0] not in LAYERS, (
                path,
                name,
            )
