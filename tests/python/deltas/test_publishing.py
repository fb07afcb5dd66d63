"""Publishers, subscribers and the folder between them."""

import json
import os
import shutil
import urllib.error
import urllib.request

import pytest
import torch
from stores import S3
from support import tensorlift as command
from weights import bits, cloned, noise, stepped, versions

import tensorlift
from tensorlift import Publisher, SafetensorError, Subscriber, load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
STATES = versions(10)
LIST = "tensorlift-versions.json"


def publish(publisher, *numbers):
    for number in numbers:
        assert publisher.publish(STATES[number]) == number
    publisher.wait()
    return publisher


def kinds_in(folder):
    return sorted(name.rpartition("-")[0] for name in os.listdir(folder) if name != LIST)


@pytest.fixture
def s3(monkeypatch):
    with S3() as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.fixture(params=["disk", "bucket", "served"])
def places(request, tmp_path):
    """Return a publisher that has published version 1, and where others find that."""
    is_remote = request.param == "bucket" and request.getfixturevalue("s3")
    folder = "s3://bucket/a run" if is_remote else tmp_path / "new/run"
    publisher = publish(Publisher(folder, full_every=3), 1)
    if request.param != "served":
        yield publisher, folder
        return
    with tensorlift.serve(folder) as server:
        yield publisher, server.url


def test_a_subscriber_and_a_load_get_each_version(places):
    publisher, source = places
    subscriber = Subscriber(source, live := cloned(STATES[0]))
    assert (subscriber.apply(), subscriber.update()) == (None, 1)
    for number in range(2, 9):
        publish(publisher, number)
        assert (subscriber.fetch(), subscriber.version) == (number, number - 1)
        assert bits(live) == bits(STATES[number - 1])
        assert (subscriber.apply(), subscriber.fetch()) == (number, None)
        assert bits(live) == bits(load(source)) == bits(STATES[number])


def test_a_slow_reader_outlives_the_pruning(places):
    publisher, source = places
    publish(publisher, 2)
    subscriber = Subscriber(source, live := cloned(STATES[1]))
    stream = tensorlift.stream(source, budget="1KB")
    assert subscriber.fetch() == 2
    publish(publisher, *range(3, 10))
    assert (subscriber.apply(), bits(live)) == (2, bits(STATES[2]))
    assert (subscriber.update(), bits(live)) == (9, bits(STATES[9]))
    assert bits(dict(stream)) == bits(STATES[2])


def test_old_versions_and_leftovers_go_and_nothing_else_does(tmp_path):
    for name in "delta-2-0123abcd", "full-9-0123abcd", "full-1-best":
        (tmp_path / name).mkdir()
    publisher = publish(Publisher(tmp_path, full_every=3), *range(1, 7))
    deltas = [f"delta-{number}" for number in range(2, 8)]
    assert kinds_in(tmp_path) == [*deltas[:5], "full-1", "full-1", "full-4", "full-9"]
    publish(publisher, 7)
    assert kinds_in(tmp_path) == [*deltas[2:], "full-1", "full-4", "full-7", "full-9"]


def test_a_bucket_keeps_old_versions_for_the_grace_period(s3):
    publisher = publish(Publisher("s3://bucket/run/", full_every=1), 1, 2, 3)
    listed = json.loads(s3.files[f"run/{LIST}"])
    assert len(listed["versions"]) == 3
    listed["versions"][1]["time"] -= 601
    s3.files[f"run/{LIST}"] = json.dumps(listed).encode()
    publish(publisher, 4)
    assert {key.split("-")[1] for key in s3.files} == {"2", "3", "4", "versions.json"}


def test_a_subscriber_takes_the_cheapest_way(s3):
    def fetched_by(subscriber):
        s3.requests.clear()
        subscriber.update()
        folders = {path.split("/")[3] for _, path, _ in s3.requests if ".safetensors" in path}
        return sorted(name.rpartition("-")[0] for name in folders)

    url = "s3://bucket/run"
    publisher = publish(Publisher(url, full_every=3), 1, 2, 3, 4, 5)
    near, far = (Subscriber(url, cloned(STATES[number])) for number in (2, 0))
    assert fetched_by(near) == ["delta-3", "delta-4", "delta-5"]
    assert fetched_by(far) == ["delta-5", "full-4"]
    for seed in 1, 2:
        publisher.publish({k: noise(v.shape, v.dtype, seed) for k, v in STATES[0].items()})
    publisher.wait()
    assert fetched_by(near) == ["full-7"]
    assert fetched_by(Subscriber(url, load(url))) == []


def test_a_publisher_picks_up_after_a_restart(tmp_path):
    publish(Publisher(tmp_path), 1, 2)
    publish(Publisher(tmp_path), 3)
    assert kinds_in(tmp_path) == ["delta-2", "delta-3", "full-1"]
    os.truncate(next(tmp_path.glob("delta-3-*/*")), 999)
    with pytest.warns(match="version 3 cannot be read"):
        publish(Publisher(tmp_path), 4)
    assert (kinds_in(tmp_path)[-1], bits(load(tmp_path))) == ("full-4", bits(STATES[4]))


def test_two_publishers_take_turns_without_mixing(tmp_path):
    both = Publisher(tmp_path), Publisher(tmp_path)
    for number in range(1, 5):
        publish(both[number % 2], number)
        assert bits(load(tmp_path)) == bits(STATES[number])


def test_a_failed_version_is_raised_and_never_seen(s3):
    publisher = publish(Publisher("s3://bucket/run"), 1)
    before = set(s3.files)
    s3.intercept = lambda r: r.command == "PUT" and "delta" in r.name and r.refuse(403, "Denied")
    publisher.publish(STATES[9])
    with pytest.raises(PermissionError):
        publisher.publish(STATES[9])
    assert set(s3.files) == before
    s3.intercept = lambda request: False
    publish(publisher, 2)
    assert bits(load("s3://bucket/run")) == bits(STATES[2])


def test_the_state_may_change_once_publish_returns(tmp_path):
    publisher, masters = (
        Publisher(tmp_path, 2, dtype=torch.bfloat16),
        {"w": torch.randn(999, 999).T},
    )
    for _ in range(4):
        expected = bits({"w": masters["w"].bfloat16()})
        publisher.publish(masters)
        masters["w"][::9] += 0.01
        publisher.wait()
        assert bits(load(tmp_path)) == expected


def test_tensors_may_come_and_go(tmp_path):
    publisher, live = publish(Publisher(tmp_path), 1), {}
    subscriber = Subscriber(tmp_path, live)
    changed = STATES[2] | {"line": torch.ones(2), "layer.new": torch.ones(3)}
    del changed["cube"]
    for state in STATES[1], changed, stepped(changed, 1):
        publisher.publish(state)
        publisher.wait()
        subscriber.update()
        assert bits(live) == bits(load(tmp_path)) == bits(state)
    assert load(tmp_path, key="layer").keys() == {"new"}


def test_a_module_that_was_changed_or_a_damaged_delta_costs_a_whole_version(tmp_path):
    publisher = publish(Publisher(tmp_path, full_every=3), 1)
    subscriber = Subscriber(tmp_path, live := cloned(STATES[1]))
    subscriber.update()
    publish(publisher, 2)
    subscriber.fetch()
    live["line"].zero_()
    with pytest.raises(RuntimeError, match="has changed since"):
        subscriber.apply()
    with pytest.warns(match="'line' has other values"):
        assert (subscriber.update(), bits(live)) == (2, bits(STATES[2]))
    publish(publisher, 3)
    os.truncate(next(tmp_path.glob("delta-3-*/*")), 999)
    with pytest.raises(SafetensorError, match="delta-3"):
        subscriber.update()
    assert (subscriber.version, bits(live)) == (2, bits(STATES[2]))
    publish(publisher, 4)
    with pytest.warns(match="delta-3"):
        assert (subscriber.update(), bits(live)) == (4, bits(STATES[4]))


def test_a_module_that_does_not_fit_is_refused(tmp_path):
    assert Subscriber(tmp_path / "nothing", torch.nn.Linear(2, 2)).update() is None
    publisher = Publisher(tmp_path)
    publisher.publish(torch.nn.Linear(2, 2))
    publisher.wait()
    for module in torch.nn.Linear(2, 3), torch.nn.Linear(2, 2, bias=False):
        before = bits(module.state_dict())
        with pytest.raises(RuntimeError, match=str(tmp_path)):
            Subscriber(tmp_path, module).update()
        assert bits(module.state_dict()) == before


def layers(seed, dtype=torch.bfloat16):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Embedding(99, 64), torch.nn.Linear(64, 99, False)).to(dtype)


def publish_all(folder, *states):
    publisher = Publisher(folder)
    for state in states:
        publisher.publish(state)
    publisher.wait()


@pytest.mark.parametrize("view", [lambda m: m.state_dict(), lambda m: dict(m.named_parameters())])
def test_a_modules_own_tensors_are_filled_and_never_replaced(tmp_path, view):
    publish_all(tmp_path, layers(0))
    Subscriber(tmp_path, view(module := layers(1, torch.float32))).update()
    assert bits(module.bfloat16().state_dict()) == bits(layers(0).state_dict())
    with pytest.raises(RuntimeError, match=r"0\.0\.weight"):
        Subscriber(tmp_path, view(torch.nn.Sequential(module))).update()


def test_a_write_that_pytorch_does_not_count_is_seen(tmp_path):
    module = layers(0)
    publish_all(tmp_path, module, new := stepped(module.state_dict(), 1))
    (subscriber := Subscriber(tmp_path, module)).fetch()
    module[0].weight.data.copy_(new["0.weight"])
    with pytest.raises(RuntimeError, match="has changed since"):
        subscriber.apply()
    assert (subscriber.update(), bits(module.state_dict())) == (2, bits(new))


def test_a_tied_module_takes_one_name_and_refuses_two_values(tmp_path):
    module = layers(0)
    module[1].weight = module[0].weight
    first = {"0.weight": module[0].weight.data}
    publish_all(tmp_path / "tied", first, new := stepped(first, 1))
    shutil.rmtree(next(tmp_path.glob("tied/full-*")))
    assert Subscriber(tmp_path / "tied", module).update() == 2
    publish_all(tmp_path / "untied", layers(1))
    with pytest.raises(RuntimeError, match="are tied here"):
        Subscriber(tmp_path / "untied", module).update()
    assert bits({"0.weight": module[1].weight}) == bits(new)


def test_compiled_layers_and_extra_state_are_no_obstacle_and_copies_are(tmp_path):
    class Extra(torch.nn.Module):
        def get_extra_state(self):
            return {"calls": 1}

    first, second = layers(0)
    publish_all(tmp_path, torch.nn.Sequential(first, torch.compile(second), Extra()))
    module = layers(1)
    assert Subscriber(tmp_path, module).update() == 1
    module._register_state_dict_hook(lambda _, state, *__: cloned(state))
    with pytest.raises(ValueError, match=r"gives a copy of '0\.weight'"):
        Subscriber(tmp_path, module)


def test_transformers_opens_the_newest_version(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=100, n_embd=32, n_layer=1, n_head=2)
    models = [transformers.GPT2LMHeadModel(config) for _ in range(2)]
    publish_all(tmp_path, *models)
    config.save_pretrained(tmp_path)
    loaded = tensorlift.from_pretrained(transformers.AutoModelForCausalLM, tmp_path)
    assert bits(loaded.state_dict()) == bits(models[1].state_dict())


def test_a_publisher_notices_a_model_that_hides_its_versions(tmp_path):
    publisher = publish(Publisher(tmp_path), 1)
    tensorlift.save(STATES[0], tmp_path)
    with pytest.raises(SafetensorError, match="would hide the versions"):
        publisher.publish(STATES[2])


def test_the_commands_take_a_published_folder(tmp_path):
    publish(Publisher(run := tmp_path / "run"), 1, 2)
    (run / "config.json").write_text("{}")
    assert "version 2 of a published folder" in command("inspect", run).stdout
    command("verify", run)
    command("convert", run, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["config.json", "model.safetensors"]
    command("diff", run, tmp_path / "out")
    assert "hide or break" in command("convert", run, run, status=1).stderr
    assert "convert" in command("hash", run, status=1).stderr
    with pytest.raises(SafetensorError, match="would hide the versions"):
        Publisher(tmp_path / "out").publish(STATES[0])
    with tensorlift.serve(run, companions=True) as server:
        assert "convert" in command("pull", server.url, tmp_path / "pulled", status=1).stderr
        assert os.listdir(tensorlift.companions(server.url)) == ["config.json"]
        assert bits(load(server.url)) == bits(STATES[2])


def test_a_server_shows_nothing_else_of_the_folder(tmp_path):
    publish(Publisher(run := tmp_path / "run"), 1)
    full = next(run.glob("full-*"))
    shutil.copy(full / "model.safetensors", tmp_path / "secret.safetensors")
    (full / "link.safetensors").symlink_to(tmp_path / "secret.safetensors")
    (run / "full-2-0123abcd").symlink_to(tmp_path)
    for path in run / "notes.txt", full / "notes.txt":
        path.write_text("secret")
    names = ["notes.txt", "full-2-0123abcd/secret.safetensors"]
    names += [
        f"{full.name}/{x}"
        for x in ("notes.txt", "link.safetensors", "..%2F..%2Fsecret.safetensors")
    ]
    with tensorlift.serve(run) as server:
        assert urllib.request.urlopen(server.url + LIST).read() == (run / LIST).read_bytes()
        for name in names:
            with pytest.raises(urllib.error.HTTPError, match="404"):
                urllib.request.urlopen(server.url + name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('versions": 1', 'versions": 2', "needs a later Tensorlift"),
        ('"number": 2', '"number": 3', "does not follow"),
        ('"tag": "', '"tag": "../', "incomplete"),
        ("]}", "", "malformed"),
    ],
)
def test_a_bad_list_is_an_error_that_names_it(tmp_path, old, new, message):
    publish(Publisher(tmp_path), 1, 2)
    (tmp_path / LIST).write_text((tmp_path / LIST).read_text().replace(old, new))
    for call in load, lambda folder: Subscriber(folder, {}).fetch():
        with pytest.raises(SafetensorError, match=f"{LIST}: .*{message}"):
            call(tmp_path)
