import numpy as np
import pytest
import torch

import tensorlift


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(400, 300)
        self.norm = torch.nn.BatchNorm1d(300)
        self.head = torch.nn.Linear(300, 400)
        self.head.weight = self.embed.weight
        self.turned = torch.nn.Parameter(torch.randn(3, 5).t())
        self.register_buffer("scratch", torch.zeros(2), persistent=False)


@pytest.fixture
def saved(tmp_path):
    state = Net().state_dict()
    state["norm.num_batches_tracked"] += 5
    tensorlift.save({name: state[name] for name in state if name != "embed.weight"}, tmp_path / "m")
    return tmp_path / "m", state


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parameters_keep_their_memory_and_their_ties(saved, dtype):
    path, state = saved
    net = Net().to(dtype)
    addresses = {name: tensor.data_ptr() for name, tensor in net.state_dict().items()}
    assert tensorlift.load_into(net, path) == ([], [])
    for name, tensor in net.state_dict().items():
        assert tensor.data_ptr() == addresses[name]
        assert torch.equal(tensor, state[name].to(tensor.dtype))


def test_a_module_on_the_meta_device_gets_memory_and_stays_tied(saved):
    path, state = saved
    with torch.device("meta"):
        net = Net()
    net.turned.requires_grad = False
    tensorlift.load_into(net, path)
    torch.testing.assert_close(net.state_dict(), state, rtol=0, atol=0)
    assert net.head.weight is net.embed.weight
    assert (net.head.weight.requires_grad, net.turned.requires_grad) == (True, False)


def test_names_and_shapes_are_checked_before_anything_is_written(saved):
    path, state = saved
    net = Net()
    net.extra = torch.nn.Parameter(torch.ones(1))
    del net.turned
    with pytest.raises(RuntimeError, match=r"missing \['extra'\], unexpected \['turned'\]"):
        tensorlift.load_into(net, path)
    net.turned = torch.nn.Parameter(torch.ones(3, 5))
    with pytest.raises(RuntimeError, match=r"'turned' is \[5, 3\] in the model, and \[3, 5\] here"):
        tensorlift.load_into(net, path, strict=False)
    assert not torch.equal(net.head.bias, state["head.bias"])
    del net.turned
    assert tensorlift.load_into(net, path, strict=False) == (["extra"], ["turned"])
    assert torch.equal(net.head.bias, state["head.bias"])


def test_a_mapping_takes_slices_and_overlapping_views(tmp_path):
    tensorlift.save({"a": np.arange(12.0).reshape(2, 6), "b": np.array([7, 8])}, tmp_path / "m")
    flat = torch.zeros(5, dtype=torch.float64)
    tensorlift.load_into({"a": flat[:4], "b": flat[3:]}, tmp_path / "m", slices={"a": np.s_[1, 2:]})
    assert flat.tolist() == [8, 9, 10, 7, 8]


def test_what_hooks_put_in_the_state_dict_goes_back_through_them(tmp_path):
    class Counted(torch.nn.Linear):
        count = 0

        def get_extra_state(self):
            return torch.tensor(self.count)

        def set_extra_state(self, state):
            self.count = int(state)

    source, target = Counted(2, 2), Counted(2, 2)
    source.count = 9
    tensorlift.save(source.state_dict(), tmp_path / "m")
    tensorlift.load_into(target, tmp_path / "m")
    assert target.count == 9
    assert torch.equal(target.weight, source.weight)


def test_a_hook_that_makes_copies_cannot_hide_that_nothing_was_loaded(tmp_path):
    def copy_as(name):
        return lambda _, state, *__: state.update({name: state.pop("weight").clone()})

    tensorlift.save({"weight": torch.ones(2, 2), "w": torch.ones(2, 2)}, tmp_path / "m")
    renamed = torch.nn.Linear(2, 2, bias=False)
    renamed.register_state_dict_post_hook(copy_as("w"))
    assert tensorlift.load_into(renamed, tmp_path / "m", strict=False) == ([], ["weight", "w"])
    on_meta = torch.nn.Linear(2, 2, bias=False, device="meta")
    on_meta.register_state_dict_post_hook(copy_as("weight"))
    tensorlift.load_into(on_meta, tmp_path / "m", strict=False)
    assert on_meta.weight.sum() == 4


def test_autograd_notices_that_a_weight_changed(saved):
    net = Net()
    loss = net.head(torch.ones(1, 300, requires_grad=True)).sum()
    tensorlift.load_into(net, saved[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
