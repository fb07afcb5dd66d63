"""The drop-in's `save_model` and `load_model`, on parameters that lie in one buffer."""

import pytest
import safetensors.torch
import torch

import tensorlift.torch

LAYOUTS = {
    "side by side": (lambda flat: [flat[:4].view(2, 2), flat[4:]], "01"),
    "a part of it": (lambda flat: [flat[2:5]], "0"),
    "columns": (lambda flat: [*flat.view(4, 3).unbind(1)], "012"),
    "two dtypes": (lambda flat: [flat[::2], flat.view(torch.int16)[2::4]], "01"),
    "tied among them": (lambda flat: [flat[:4], flat[4:], flat[:4]], "01"),
    "tied columns": (lambda flat: [flat[::2], flat[1::2], flat[::2]], "01"),
    "one within another": (lambda flat: [flat[1:3], flat[:6], flat[6:]], "12"),
}


def module_of(tensors):
    module = torch.nn.Module()
    for number, tensor in enumerate(tensors):
        module.register_buffer(str(number), tensor)
    return module


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_of_one_buffer_are_saved_once_each(tmp_path, layout):
    cut, saved = LAYOUTS[layout]
    source, target = cut(torch.rand(12)), cut(torch.zeros(12))
    tensorlift.torch.save_model(module_of(source), tmp_path / "m")
    assert sorted(safetensors.torch.load_file(tmp_path / "m")) == list(saved)
    assert tensorlift.torch.load_model(module_of(target), tmp_path / "m") == (set(), [])
    assert all(map(torch.equal, source, target))


@pytest.mark.parametrize("parts", [(slice(5), slice(4, 9)), (slice(0, 12, 2), slice(3, 12, 3))])
def test_views_that_overlap_in_part_are_refused(tmp_path, parts):
    flat = torch.rand(12)
    with pytest.raises(RuntimeError, match=r"\['0', '1'\] overlap"):
        tensorlift.torch.save_model(module_of(flat[part] for part in parts), tmp_path / "m")
