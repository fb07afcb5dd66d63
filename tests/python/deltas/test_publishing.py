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
    stream = tensorlift.stream(source, budget="1KB") if "http" not in str(source) else None
    assert subscriber.fetch() == 2
    publish(publisher, *range(3, 10))
    assert (subscriber.apply(), bits(live)) == (2, bits(STATES[2]))
    assert (subscriber.update(), bits(live)) == (9, bits(STATES[9]))
    assert not stream or bits(dict(stream)) == bits(STATES[2])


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
