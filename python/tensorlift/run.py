"""usage: python -m tensorlift.run [--no-urls] SCRIPT [ARGUMENT...]
       python -m tensorlift.run [--no-urls] -m MODULE [ARGUMENT...]

Run a program as Python would, with safetensors rerouted to Tensorlift. With --no-urls,
safe_open leaves URLs to safetensors, and so fetches nothing."""

import importlib.util
import os
import sys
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
