"""Reading into the targets of `load_into`, for the ranks of a group."""

from typing import TYPE_CHECKING

import torch

from . import _dtypes, _native
from ._boxes import empty
from ._exchange import Exchange, Want
from ._fill import read_alone, share_of
from ._load import Reading
from ._targets import Chosen, Targets, is_plain
from ._team import CPU, Team
from ._torch import CODES, layout_of

if TYPE_CHECKING:
    from ._native import _Progress


def read_together(
    team: Team,
    targets: Targets,
    opened: _native.Model,
    chosen: Chosen,
    reading: Reading,
    watch: "_Progress",
) -> str:
    """Return "some" if any tensor that this rank read had no checksums."""
    tensors = {name: targets.tensors[name] for name in chosen}
    in_place = {name for name in chosen if targets.is_own(name) and is_plain(tensors[name])}
    wants = {
        name: Want(
            cut,
            _dtypes.cast_result(code, CODES.get(tensors[name].dtype)) if name in in_place else code,
        )
        for name, (code, cut, _) in chosen.items()
    }
    prefers_gpu = any(tensors[name].is_cuda for name in in_place)
    exchange = Exchange(team, opened, wants, reading, prefers_gpu)
    sizes = {name: tensors[name].nbytes if name in in_place else 0 for name in chosen}
    total = sum(sizes.values())
    alone = {name: chosen[name] for name in chosen if name not in exchange.boxes}
    with team.keeping_in_touch(share_of(watch, 0, total)) as pulse:
        unverified = read_alone(targets, opened, alone, reading, pulse)
    done = sum(sizes[name] for name in alone)

    def target_for(name: str) -> torch.Tensor:
        if name in in_place:
            target: torch.Tensor = tensors[name].detach()
            return target
        dtype, shape = layout_of(name, chosen[name][0], chosen[name][2])
        return empty(shape, dtype, CPU)

    targets.mark_changed(in_place & exchange.boxes.keys())
    for name in exchange.boxes:
        value = exchange.take(name, target_for)
        if value is not None and name not in in_place:
            targets.assign(name, value)
        done += sizes[name]
        if watch:
            watch(done, total)
    exchange.finish(target_for)
    return "some" if unverified or not exchange.is_verified() else ""
