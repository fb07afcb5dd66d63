"""How `load_through` traces a function's copies, and carries them out as one load."""

from typing import NamedTuple


class TraceReport(NamedTuple):
    """What one call of `load_through` did on this rank. Sizes are those in the files."""

    planned_bytes: int
    """What was read straight into the destinations of copies."""

    early_bytes: int
    """The part of that which could not wait for the end, since its destination was used."""

    fallback_bytes: int
    fallbacks: dict[str, str]
    """For each tensor that the function got whole, the operation that needed it."""
