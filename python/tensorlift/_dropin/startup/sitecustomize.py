"""`tensorlift.run` puts this folder into PYTHONPATH, so that each Python it leads to is patched."""

import contextlib
import importlib
import os
import sys

sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
with contextlib.suppress(ImportError):  # This may be a Python that lacks the package.
    from tensorlift._dropin.patch import patch

    patch(urls=os.environ.get("_TENSORLIFT_RUN") != "--no-urls")

_own = sys.modules.pop(__name__)
try:
    importlib.import_module(__name__)  # The one that this hides.
except ModuleNotFoundError as failure:
    if failure.name != __name__:
        raise
    sys.modules[__name__] = _own
