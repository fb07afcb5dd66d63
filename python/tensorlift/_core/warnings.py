"""The one way in which the package and its extension warn."""

import sys
import warnings
from types import FrameType


def warn(message: str) -> None:
    """Attribute the warning to the nearest caller outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__package__")).partition(".")[0] == "tensorlift":
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
