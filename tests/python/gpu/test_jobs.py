"""Whole jobs of users on a real GPU: training, publishing and loading a model to generate with."""

import pytest
import torch
from torch import nn

import tensorlift

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
GPU = "cuda"


def network(seed, dtype=torch.float32):
    torch.manual_seed(seed)
    layers = nn.Linear(1024, 2048), nn.BatchNorm1d(2048), nn.Dropout(), nn.Linear(2048, 1024)
    return nn.Sequential(*layers).to(GPU, dtype)


def training_run(seed, **options):
    model = network(seed)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    scaler = torch.amp.GradScaler(GPU)
    return {"model": model, "optimizer": optimizer, "scaler": scaler, "rng": tensorlift.RNGState()}


def train(run, steps):
    losses = []
    for _ in range(steps):
        with torch.autocast(GPU):
            loss = run["model"](torch.randn(16, 1024, device=GPU)).square().mean()
        run["scaler"].scale(loss).backward()
        run["scaler"].step(run["optimizer"])
        run["scaler"].update()
        run["optimizer"].zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def assert_equal(ours, expected):
    torch.testing.assert_close(dict(ours), dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"capturable": True}], ids=str)
def test_a_run_resumes_bit_for_bit(tmp_path, options):
    run, checkpoints = training_run(0, **options), tensorlift.Checkpoints(tmp_path)
    train(run, 3)
    checkpoints.save(3, run)
    expected = train(run, 3)
    checkpoints.wait()
    for resumed in training_run(1, **options), run:
        assert tensorlift.Checkpoints(tmp_path).restore(resumed) == 3
        assert torch.equal(train(resumed, 3), expected)


def test_a_state_comes_back_on_the_device_that_is_asked_for(tmp_path):
    state = network(0).state_dict()
    state["tied"], state["turned"] = state["0.weight"], state["3.weight"].T
    tensorlift.save_state(state, tmp_path / "state.safetensors")
    loaded = tensorlift.load_state(tmp_path / "state.safetensors", device=GPU)
    assert_equal(loaded, state)
    assert loaded["tied"].data_ptr() == loaded["0.weight"].data_ptr()


def test_a_graph_can_be_captured_while_a_step_is_written(tmp_path):
    state = {"weights": torch.randn(64 << 20, device=GPU)}
    counter, checkpoints = torch.zeros(1, device=GPU), tensorlift.Checkpoints(tmp_path)
    saved = checkpoints.save(1, state)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        counter += 1
        saved.result()
    graph.replay()
    assert counter.item() == 1


def test_a_subscriber_follows_a_trainer(tmp_path):
    run, served = training_run(0, lr=1e-6), network(1, torch.bfloat16)
    publisher = tensorlift.Publisher(tmp_path, dtype="bfloat16")
    subscriber = tensorlift.Subscriber(tmp_path, served)
    addresses = [each.data_ptr() for each in served.parameters()]
    for _ in range(4):
        train(run, 1)
        version = publisher.publish(run["model"])
        publisher.wait()
        subscriber.update()
        assert subscriber.version == version
        expected = network(2, torch.bfloat16)
        expected.load_state_dict(run["model"].state_dict())
        assert_equal(served.state_dict(), expected.state_dict())
    assert addresses == [each.data_ptr() for each in served.parameters()]


def test_pytorchs_own_file_loads_with_a_delta(tmp_path):
    old = network(0).state_dict()
    old["turned"] = old["3.weight"].clone().T
    new = {name: each.clone() for name, each in old.items()}
    new["0.weight"][::7, ::5] += 1
    torch.save({"model": old}, tmp_path / "old.pt")
    assert_equal(tensorlift.load(tmp_path / "old.pt", device=GPU, key="model"), old)
    tensorlift.save_delta(old, new, tmp_path / "delta")
    loaded = tensorlift.load(
        tmp_path / "old.pt", device=GPU, key="model", deltas=tmp_path / "delta"
    )
    assert_equal(loaded, new)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_a_model_from_a_url_generates_what_transformers_own_does(tmp_path, dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4}
    config = transformers.LlamaConfig(vocab_size=4000, num_attention_heads=8, **sizes)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    auto, options = transformers.AutoModelForCausalLM, {"device_map": GPU, "dtype": dtype}
    expected = auto.from_pretrained(tmp_path, **options)
    prompt = torch.arange(5, 20, device=GPU)[None]
    with tensorlift.serve(tmp_path, companions=True) as server:
        for where in tmp_path, server.url:
            model = tensorlift.from_pretrained(auto, where, **options)
            assert_equal(model.state_dict(), expected.state_dict())
            texts = (each.generate(prompt, max_new_tokens=8) for each in (model, expected))
            assert torch.equal(*texts)
