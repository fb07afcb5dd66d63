#!python
"""The command in a manylinux wheel, where it lies in the package, near its libraries."""

import os
import signal
import sys
from importlib.util import find_spec

spec = find_spec("tensorlift")
if not spec or not spec.origin:
    sys.exit("tensorlift: this Python does not have the package")
for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, and a program inherits that.
    signal.signal(number, signal.SIG_DFL)
os.execv(os.path.join(os.path.dirname(spec.origin), "_command"), sys.argv)
