"""The saves that run in the background, so that saves to one path commit in the calls' order."""

import os
import threading

from .arguments import Path

# Events, since Python 3.11 takes a thread for ended once Ctrl-C has interrupted a join.
_running: dict[threading.Event, tuple[str, object]] = {}
os.register_at_fork(after_in_child=_running.clear)


def register(path: Path, group: object) -> threading.Event:
    ended = threading.Event()
    _running[ended] = os.fsdecode(os.path.realpath(path)), group
    return ended


def unregister(ended: threading.Event) -> None:
    _running.pop(ended, None)
    ended.set()


def await_earlier(path: Path) -> None:
    """A folder and a file in it count as the same path."""
    for ended, (theirs, _) in _running.copy().items():
        ours = os.fsdecode(os.path.realpath(path))
        if ours in (theirs, os.path.dirname(theirs)) or theirs == os.path.dirname(ours):
            ended.wait()


def await_group(group: object) -> None:
    """A group has one set of connections for its background saves."""
    for ended, (_, theirs) in _running.copy().items():
        if theirs is group:
            ended.wait()
