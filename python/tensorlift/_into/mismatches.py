"""Saying briefly which names a model and a module do not have in common."""

from collections import Counter
from collections.abc import Sequence

_SHOWN = 8


def abridged(items: Sequence[str], separator: str = ", ") -> str:
    rest = len(items) - _SHOWN
    return separator.join([*items[:_SHOWN], f"and {rest} more"] if rest > 0 else items)


def _best_prefix(longer: Sequence[str], shorter: Sequence[str]) -> tuple[int, str]:
    """Return the prefix that turns the most of `shorter` into `longer`, after their number."""
    known = set(shorter)
    counts = Counter(
        name[: at + 1]
        for name in longer
        for at, letter in enumerate(name)
        if letter in "._/" and name[at + 1 :] in known
    )
    return max(((count, prefix) for prefix, count in counts.items()), default=(0, ""))


def _prefix_hint(missing: Sequence[str], unexpected: Sequence[str]) -> str:
    """A prefix that fits only a few of the names does so by chance."""
    count, prefix, change = max(
        (*_best_prefix(missing, unexpected), "adding the prefix {!r} to"),
        (*_best_prefix(unexpected, missing), "dropping the prefix {!r} from"),
    )
    if 2 * count <= min(len(missing), len(unexpected)):
        return ""
    return f"; {change.format(prefix)} the model's names would match {count} of them"


def describe_mismatches(missing: Sequence[str], unexpected: Sequence[str]) -> str:
    lists = (abridged(list(map(repr, names))) for names in (missing, unexpected))
    return "missing [{}], unexpected [{}]".format(*lists) + _prefix_hint(missing, unexpected)
