"""usage: python -m tensorlift.run [--no-urls] SCRIPT [ARGUMENT...]
       python -m tensorlift.run [--no-urls] -m MODULE [ARGUMENT...]
       python -m tensorlift.run [--no-urls] COMMAND [ARGUMENT...]

Run a program with safetensors rerouted to Tensorlift, in the Python processes that it starts too.
With --no-urls, safe_open leaves URLs to safetensors, and so fetches nothing."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from importlib.machinery import SourceFileLoader
from types import ModuleType

from ._dropin.patch import patch


def _find_script(path: str) -> ModuleType | None:
    if not os.path.isfile(path):
        return None
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    program = ModuleType("__main__")
    program.__file__ = os.path.abspath(path)
    program.__loader__ = SourceFileLoader("__main__", program.__file__)
    return program


def _find_module(name: str) -> ModuleType | None:
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        spec = importlib.util.find_spec(f"{name}.__main__")
    if not spec:
        return None
    program = importlib.util.module_from_spec(spec)
    program.__name__ = "__main__"
    sys.argv[0] = spec.origin or name
    return program


def _reach_children(has_urls: bool) -> None:
    startup = os.path.join(os.path.dirname(__file__), "_dropin", "startup")
    others = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    folders = [startup, *(each for each in others if each not in ("", startup))]
    os.environ["PYTHONPATH"] = os.pathsep.join(folders)
    os.environ["_TENSORLIFT_RUN"] = "" if has_urls else "--no-urls"


def _become_command(words: list[str]) -> None:
    """Return if there is no such command. Those of this Python's environment come first."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which(words[0], path=folders):
        os.execv(found, words)


def _main() -> None:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    has_urls = words[:1] != ["--no-urls"]
    words = words if has_urls else words[1:]
    is_module = words[:1] == ["-m"]
    sys.argv = words[is_module:]
    patch(urls=has_urls)
    _reach_children(has_urls)
    if sys.argv and not is_module and not os.path.isfile(sys.argv[0]):
        _become_command(sys.argv)
    program = (_find_module if is_module else _find_script)(sys.argv[0]) if sys.argv else None
    if not program or not program.__file__:
        print(
            f"tensorlift.run: cannot find {words[is_module]!r}" if sys.argv else __doc__,
            file=sys.stderr,
        )
        sys.exit(2)
    with open(program.__file__, "rb") as file:
        code = compile(file.read(), program.__file__, "exec", dont_inherit=True)
    # Unlike with runpy, it stays __main__ for its threads and exit handlers, which may pickle.
    sys.modules["__main__"] = program
    exec(code, vars(program))


if __name__ == "__main__":
    _main()
