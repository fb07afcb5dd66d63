"""usage: python -m tensorlift.run SCRIPT [ARGUMENT...]
       python -m tensorlift.run -m MODULE [ARGUMENT...]

Run a program as Python would, with safetensors rerouted to Tensorlift."""

import os
import runpy
import sys

from ._patch import patch


def main() -> None:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return
    is_module = words[:1] == ["-m"]
    sys.argv = words[is_module:]
    if not sys.argv or not (is_module or os.path.exists(sys.argv[0])):
        print(f"tensorlift.run: there is no {words[0]!r}" if sys.argv else __doc__, file=sys.stderr)
        sys.exit(2)
    patch()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
