"""ranks.py FOLDER BACKEND [SCENARIO...]: what each rank does under torchrun, for test_group.py."""

import contextlib
import json
import os
import re
import sys
import warnings
from concurrent.futures import Future
from datetime import timedelta
from pathlib import Path

import numpy as np
import programs
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from faulty import Server
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

import tensorlift
from tensorlift._distributed import communicator
from tensorlift._frameworks import bucketing

FOLDER, BACKEND = Path(sys.argv[1]), sys.argv[2]
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"
LAST = SIZE - 1
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def make_state(seed=0):
    torch.manual_seed(seed)
    state = {"huge": torch.randn(701, 503), "experts": torch.randn(2, 90, 1001).bfloat16()}
    state |= {
        "few rows": torch.randn(2, 9),
        "line": torch.randint(0, 99, [30001], dtype=torch.int16),
    }
    state |= {"empty": torch.ones(0, 3), "scalar": torch.tensor(7.5).double()}
    state |= {"mask": torch.randn(11) > 0, "eight": torch.randn(33, 5).to(torch.float8_e4m3fn)}
    pairs = getattr(torch, "float4_e2m1fn_x2", torch.uint8)
    return state | {"four": torch.arange(60).byte().view(5, 12).view(pairs)}


STATE = make_state()


def bits(tensor):
    flat = tensor.detach().cpu().clone(memory_format=torch.contiguous_format).view(-1)
    return tensor.dtype, tensor.shape, flat.view(torch.uint8).numpy().tobytes()


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    assert [name for name in ours if bits(ours[name]) != bits(theirs[name])] == []


def assert_holds(path, state):
    """As safetensors reads it, by way of any index."""
    files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
    parts = [safetensors.torch.load_file(file) for file in files]
    stored = {name: tensor for part in parts for name, tensor in part.items()}
    assert len(stored) == sum(map(len, parts))
    assert_same(dict(sorted(stored.items())), dict(sorted(state.items())))
    assert set(tensorlift.inspect(path)) - {"__metadata__"} == set(state)


def stored(name, state, **options):
    if RANK == 0:
        tensorlift.save(state, FOLDER / name, **options)
    dist.barrier()
    return FOLDER / name


def columns(size):
    return np.s_[:, RANK * size // SIZE : (RANK + 1) * size // SIZE]


def distribute(tensor, mesh, placements):
    """Each rank cuts its own copy, since Gloo cannot scatter every dtype."""
    replica = DTensor.from_local(tensor.to(DEVICE), mesh, [Replicate()] * mesh.ndim)
    return replica.redistribute(mesh, placements)


def spread(state, mesh, *placements):
    """What a placement does not fit stays a plain tensor."""
    depth = max(getattr(each, "dim", 0) for each in placements)
    return {
        name: distribute(tensor, mesh, placements)
        if tensor.dim() > depth and tensor.numel() and not name.startswith(("four", "stage"))
        else tensor.to(DEVICE)
        for name, tensor in state.items()
    }


def layouts():
    line = init_device_mesh(DEVICE, (SIZE,))
    found = [(line, Shard(0)), (line, Shard(1)), (line, Replicate())]
    if SIZE == 4:
        grid = init_device_mesh(DEVICE, (2, 2))
        found += [(grid, Replicate(), Shard(0)), (grid, Shard(0), Shard(1))]
    return found


def local(state):
    return {k: v.to_local() if isinstance(v, DTensor) else v for k, v in state.items()}


@scenario
def each_rank_gets_what_it_would_alone(group):
    cases = [{}, {"dtype": "bfloat16"}, {"only": "scalar"}, {"only": []}, {"verify": True}]
    cases += [
        {"dtype": ["float16", "float64", None][RANK % 3], "only": ["*e*", "huge"][: RANK + 1]}
    ]
    slices = {"huge": columns(503), "experts": np.s_[RANK % 2, None, ::-3, 5::7], "line": RANK}
    slices |= {"few rows": np.s_[RANK : RANK + 1], "four": np.s_[RANK:, : 2 * RANK + 2]}
    cases += [{"slices": slices}, {"slices": {"huge": np.s_[600 - RANK : 99 : -1]}}]
    cases += [{"slices": {"huge": np.s_[::-1, RANK::SIZE]}, "dtype": "float64"}]
    for model in (
        stored("one.safetensors", STATE, checksum=True),
        stored("shards", STATE, max_shard_size="100KB", checksum=True),
    ):
        for case in cases:
            alone = tensorlift.load(model, device=DEVICE, **case)
            assert_same(tensorlift.load(model, device=DEVICE, group=group, **case), alone)
            streamed = {}
            for name, tensor in tensorlift.stream(model, group=group, budget="300KB", **case):
                streamed[name] = tensor
                if "only" not in case:
                    dist.barrier()
            assert_same(streamed, alone)
    arrays = tensorlift.load(model, "numpy", only="[ehs]*", slices=slices, group=group)
    for name, array in tensorlift.load(model, "numpy", only="[ehs]*", slices=slices).items():
        assert (arrays[name].dtype, arrays[name].shape) == (array.dtype, array.shape)
        assert arrays[name].tobytes() == array.tobytes()
    seen = []
    tensorlift.load(model, group=group, progress=lambda *counts: seen.append(counts))
    assert seen[-1] == (sum(tensor.nbytes for tensor in STATE.values()),) * 2
    with pytest.warns(UserWarning, match="no checksums"):
        tensorlift.load(stored("plain.safetensors", STATE), verify=True, group=group)


@scenario
def the_ranks_share_the_reading(group):
    content = safetensors.torch.save({"huge": STATE["huge"]})
    rows = {"huge": np.s_[RANK * 701 // SIZE : (RANK + 1) * 701 // SIZE]}
    for slices in (None, {"huge": columns(503)}, rows):
        with Server({"model.safetensors": content}) as own:
            state = tensorlift.load(own.url, slices=slices, group=group)
            assert torch.equal(state["huge"], STATE["huge"][(slices or {"huge": ...})["huge"]])
            assert 0.9 < own.sent * SIZE / len(content) < 1.05


@scenario
def each_rank_loads_through_a_program_of_its_own(group):
    model = stored("programs.safetensors", programs.make_state())
    for seed in range(RANK, 25 * SIZE, SIZE):
        found = tensorlift.load_through(programs.Program(seed), model, group)
        expected = programs.Program(seed)(tensorlift.stream(model))
        assert programs.bits(found) == programs.bits(expected), seed

    def fail_on_last(weights):
        return len(list(weights)) / (RANK - LAST)

    with pytest.raises(ZeroDivisionError if RANK == LAST else RuntimeError, match="by zero"):
        tensorlift.load_through(fail_on_last, model, group)


@scenario
def traced_columns_are_read_once(group):
    def load(weights):
        state = dict(weights)
        views = [state["huge"][columns(503)].t(), *(x[columns(1001)] for x in state["experts"])]
        return [torch.empty(each.shape, device=DEVICE).copy_(each) for each in views]

    state = {name: STATE[name] for name in ("huge", "experts")}
    content = safetensors.torch.save(state)
    with Server({"model.safetensors": content}) as own:
        found = tensorlift.load_through(load, own.url, group)
        assert 0.9 < own.sent * SIZE / len(content) < 1.05
    assert list(map(bits, found)) == list(map(bits, load(state.items())))


@scenario
def traced_loads_take_little_memory(group):
    if SIZE != 2 or DEVICE != "cpu":
        return
    one = torch.ones(8192, 8192, dtype=torch.float16)
    model = stored("large.safetensors", dict.fromkeys("abcdef", one))
    targets = {name: torch.full((8192, 4096), 2.0) for name in "abcdef"}

    def load(weights):
        for name, tensor in weights:
            targets[name].copy_(tensor.chunk(2, 1)[RANK])

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    tensorlift.load_through(load, model, group)
    assert peak() - before < 512
    assert all(each.max() == 1 for each in targets.values())


@scenario
def dtensors_get_their_shards(group):
    model = stored("into.safetensors", STATE)
    blank = {name: torch.zeros_like(t.view(-1).view(torch.uint8)) for name, t in STATE.items()}
    blank = {name: t.view(STATE[name].dtype).view(STATE[name].shape) for name, t in blank.items()}
    cast = {"huge": torch.float16, "experts": torch.float32}
    for layout in layouts():
        for team in (group, None):
            targets, wanted = (
                spread({k: v.to(cast.get(k, v.dtype), copy=True) for k, v in each.items()}, *layout)
                for each in (blank, STATE)
            )
            assert tensorlift.load_into(targets, model, group=team) == ([], [])
            assert_same(local(targets), local(wanted))


def make_module(seed):
    torch.manual_seed(seed)
    layers = [torch.nn.Embedding(37, 8), torch.nn.Linear(8, 12), torch.nn.Linear(12, 8)]
    module = torch.nn.Sequential(*layers, torch.nn.LayerNorm(8), torch.nn.Linear(8, 37, bias=False))
    module[4].weight = module[0].weight
    return module


@scenario
def modules_load_and_save(group):
    from torch.distributed._composable.fsdp import fully_shard
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

    original, tokens = make_module(1).to(DEVICE), torch.arange(5, device=DEVICE)
    once = {name: t for name, t in original.state_dict().items() if name != "4.weight"}
    model = stored("module.safetensors", once)
    with torch.device("meta"):
        replicated = make_module(2)
    tensorlift.load_into(replicated, model, group=group)
    assert replicated[4].weight is replicated[0].weight
    assert_same(replicated.state_dict(), original.state_dict())

    mesh = init_device_mesh(DEVICE, (2, 2) if SIZE == 4 else (SIZE, 1), mesh_dim_names=("dp", "tp"))
    sharded = make_module(3).to(DEVICE)
    if SIZE == 4:
        parallelize_module(sharded, mesh["tp"], {"1": ColwiseParallel(), "2": RowwiseParallel()})
        fully_shard(sharded[1], mesh=mesh["dp"])
        fully_shard(sharded[2], mesh=mesh["dp"])
    fully_shard(sharded, mesh=mesh["dp"])
    tensorlift.load_into(sharded.state_dict(), model, group=group)
    tensorlift.load_into(sharded, model, group=group)
    if DEVICE == "cuda" or torch.__version__ >= "2.6":  # Before that, FSDP2 runs only on CUDA.
        torch.testing.assert_close(sharded(tokens), original(tokens))
    tensorlift.save(sharded.state_dict(), FOLDER / "module", group=group)
    assert_holds(FOLDER / "module", original.state_dict())


@scenario
def each_tensor_is_saved_once_and_whole(group):
    path, fewer = FOLDER / "saved", dist.new_group(range(max(LAST, 1)))
    for seed, layout in enumerate(layouts()):
        whole = make_state(seed) | {f"stage {rank}": torch.ones(rank, 3).T for rank in range(SIZE)}
        own = {k: v for k, v in whole.items() if not k.startswith("stage") or k == f"stage {RANK}"}
        options = {"checksum": True, "max_shard_size": [None, "50KB"][seed % 2]}
        tensorlift.save(spread(own, *layout), path, {"by": str(RANK)}, group=group, **options)
        assert_holds(path, whole)
        assert not list(path.glob(".*"))
        assert len(list(path.glob("*.safetensors"))) >= SIZE
        assert tensorlift.inspect(path)["__metadata__"]["by"] == "0"
        tensorlift.load(path, verify=True)
        if RANK < LAST:
            assert_same(tensorlift.load(path, group=fewer), tensorlift.load(path))
        dist.barrier()
    tensorlift.save(
        spread(STATE, *layouts()[1]), FOLDER / "a.safetensors", dtype="F16", group=group
    )
    alone = stored("b.safetensors", STATE, dtype="F16")
    assert (FOLDER / "a.safetensors").read_bytes() == alone.read_bytes()
    for few in ({"one": STATE["scalar"]}, {"none": STATE["empty"]}, {}):
        tensorlift.save(few, path, group=group)
        assert_holds(path, few)
        dist.barrier()


@scenario
def a_cast_leaves_packed_codes_alone_whichever_rank_writes_them(group):
    codes = torch.arange(256, dtype=torch.uint8, device=DEVICE).view(torch.bfloat16)
    state = {"w": codes, "w.quant_state.bitsandbytes__nf4": codes.view(torch.uint8).clone()}
    state["norm"] = torch.ones(64, dtype=torch.bfloat16, device=DEVICE)
    tensorlift.save(state, "packed/", dtype="float32", max_shard_size=256, group=group)
    assert_holds(Path("packed"), state | {"norm": state["norm"].float()})
    assert bits(tensorlift.load("packed/", dtype="float64", group=group)["w"]) == bits(codes)


def warnings_of_all(call, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        if isinstance(result := call(*arguments, **options), Future):
            result.result()
    dist.all_gather_object(seen := [None] * SIZE, [str(each.message) for each in caught])
    return "\n".join(text for theirs in seen for text in theirs)


@scenario
def a_cast_after_the_exchange_warns_of_what_it_loses(group):
    model = stored("large values.safetensors", {"w": torch.full([300, 12], 1e6)})
    for slices in (None, {"w": columns(12)}):
        options = {"slices": slices, "group": group}
        dtype = on_last(torch.float16, torch.float32)
        assert "infinite" in warnings_of_all(tensorlift.load, model, dtype=dtype, **options)
        shape = [300, 12 // SIZE if slices else 12]
        for dtype, device in ((torch.float16, "meta"), (torch.float8_e5m2, DEVICE)):
            module = torch.nn.Module()
            module.register_buffer("w", torch.empty(shape, dtype=dtype, device=device))
            assert "infinite" in warnings_of_all(tensorlift.load_into, module, model, **options)


@scenario
def a_name_that_a_shell_would_expand_gets_a_warning(group):
    for save in (tensorlift.save, tensorlift.save_async):
        for path, words in (("~/out", "home folder"), ("-", "standard output")):
            assert words in warnings_of_all(save, STATE, path, group=group)
            assert_holds(Path(path), STATE)
        assert not warnings_of_all(save, STATE, "./~/out", group=group)
    future = tensorlift.save_async(STATE, "relative", group=group)
    with contextlib.chdir("/"):
        future.result()
    assert_holds(Path("relative"), STATE)


@scenario
def a_background_save_leaves_the_group_to_training(group):
    path, futures = FOLDER / "background", []
    for seed, layout in enumerate(layouts()[:2]):
        state = spread(make_state(seed), *layout)
        futures.append(tensorlift.save_async(state, path / str(seed), group=group))
        local(state)["huge"].zero_()
        for _ in range(20):
            dist.all_reduce(ones := torch.ones(1000, device=DEVICE))
            assert ones.eq(SIZE).all()
    for seed, future in enumerate(futures):
        future.result()
        assert_holds(path / str(seed), make_state(seed))
    with pytest.raises(OSError, match="make the folder"):
        tensorlift.save_async(state, "/proc/nowhere", group=group).result()
    tensorlift.save_async(STATE, path / "again", group=group).result()
    assert_holds(path / "again", STATE)


@scenario
def some_of_the_ranks_can_be_a_group(group):
    model, members = stored("some.safetensors", STATE), list(range(SIZE // 2, SIZE))
    some = dist.new_group(members)
    if RANK in members:
        state = tensorlift.load(model, group=some)
        tensorlift.save_async(state, FOLDER / "some", group=some).result()
        assert_holds(FOLDER / "some", STATE)
    else:
        with pytest.raises(TypeError, match="that this rank is in"):
            tensorlift.load(model, group=some)


def on_last(theirs, usual):
    return theirs if RANK == LAST else usual


def fail_midway(done, total):
    if RANK == LAST and done > total // 3:
        raise ZeroDivisionError("midway")


@scenario
def an_error_on_one_rank_is_raised_on_all(group):
    model = stored("first.safetensors", STATE, checksum=True)
    other = stored("second.safetensors", make_state(1), checksum=True)
    where = f"on rank {LAST}: .*" if RANK < LAST else ""

    def fails(kind, cause):
        return pytest.raises(kind, match=where + cause)

    with fails(FileNotFoundError, "absent"):
        tensorlift.load(on_last(FOLDER / "absent", model), group=group)
    with fails(ValueError, "dtype is"):
        tensorlift.stream(model, dtype=on_last("int3", None), group=group)
    with fails(RuntimeError, "is \\[701, 503\\] in the model"):
        tensorlift.load_into({"huge": torch.ones(on_last(1, 701), 503)}, model, False, group=group)
    with fails(on_last(ZeroDivisionError, RuntimeError), "midway"):
        tensorlift.load(model, progress=fail_midway, group=group)

    def stream_with_barriers():
        for _ in tensorlift.stream(model, slices=own_rows, progress=fail_midway, group=group):
            dist.barrier()

    own_rows = {"huge": np.s_[RANK * 100 : RANK * 100 + 100]}
    with fails(on_last(ZeroDivisionError, RuntimeError), "midway"):
        stream_with_barriers()
    if SIZE > 1:
        plain = [stored(f"{i}.safetensors", STATE | {"line": STATE["line"] + i}) for i in (0, 1)]
        for pair, what in (((other, model), "metadata"), (plain, "values")):
            with pytest.raises(tensorlift.SafetensorError, match=f"same model.*{what}"):
                tensorlift.load(on_last(*pair), group=group)
    damaged = bytearray(model.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (own := FOLDER / f"damaged on {RANK}").write_bytes(damaged)
    with pytest.raises(tensorlift.SafetensorError, match=r"huge.*checksum"):
        tensorlift.load(own, verify=True, group=group)

    path, state = stored("kept", STATE, max_shard_size="1MB"), spread(make_state(1), *layouts()[0])
    with fails(on_last(ZeroDivisionError, RuntimeError), "midway"):
        tensorlift.save(state, path, progress=fail_midway, group=group)
    with pytest.raises(ValueError, match="s3://"):
        tensorlift.save(state, "http://127.0.0.1:9/step/", group=group)
    with fails(TypeError, "PyTorch tensors"):
        tensorlift.save_async({"a": on_last([1], torch.ones(1))}, path, group=group)
    with fails(ValueError, "redistribute"):
        partial = DTensor.from_local(torch.ones(1), state["huge"].device_mesh, [Partial()])
        tensorlift.save({"a": on_last(partial, torch.ones(1))}, path, group=group)
    if SIZE > 1:
        with pytest.raises(ValueError, match="on an earlier one"):
            tensorlift.save({"a": torch.ones(RANK + 1)}, path, group=group)
        with pytest.raises(ValueError, match="do not make up the whole"):
            tensorlift.save(on_last({}, state), path, group=group)
        with pytest.raises(ValueError, match="saves to"):
            tensorlift.save(state, path / str(RANK), group=group)
    dist.barrier()
    assert_holds(path, STATE)
    assert not list(path.glob(".*"))


@scenario
def plain_tensors_that_differ_are_not_saved(group):
    path = stored("replicas", STATE, max_shard_size="1MB")
    torch.manual_seed(RANK)
    own = torch.get_rng_state()
    same = {"nan": torch.full([3], torch.nan), "large": torch.full([700, 512], torch.nan).T}
    same |= {"strided": on_last(STATE["huge"].T.contiguous().T, STATE["huge"])}
    last_element, column = torch.zeros(200_000), torch.zeros(1 << 14, 64)
    last_element[-2], column[:, 5] = RANK == LAST, RANK == LAST
    cases = [
        (own, 1),
        (last_element, LAST),
        (column, LAST),
        (torch.tensor(on_last(-0.0, 0.0)), LAST),
    ]
    for tensor, rank in cases if SIZE > 1 else ():
        for save in (tensorlift.save, tensorlift.save_async):
            words = f"replicas: tensor 'own' differs between rank 0 and rank {rank}"
            with pytest.raises(ValueError, match=words):
                save(same | {"own": tensor}, path, group=group)
    assert_holds(path, STATE)
    assert not list(path.glob(".*"))
    tensorlift.save(same | {f"own.{RANK}": own}, path, group=group)
    assert torch.equal(tensorlift.load(path)[f"own.{RANK}"], own)


@scenario
def an_atomic_load_is_undone_on_all_ranks(group):
    from torch.distributed._composable.fsdp import fully_shard

    model = stored("atomic.safetensors", make_module(1).state_dict())

    def fail_at_the_end(done, total):
        if RANK == LAST and done == total:
            raise ZeroDivisionError

    sharded = fully_shard(make_module(2).to(DEVICE), mesh=init_device_mesh(DEVICE, (SIZE,)))
    for module in (make_module(2).to(DEVICE), sharded):
        before = {name: tensor.clone() for name, tensor in local(module.state_dict()).items()}
        with pytest.raises(on_last(ZeroDivisionError, RuntimeError)):
            tensorlift.load_into(module, model, atomic=True, progress=fail_at_the_end, group=group)
        assert_same(local(module.state_dict()), before)

    def double(own, _):
        own.weight.data.mul_(2)

    module = make_module(2)
    module[1].register_load_state_dict_post_hook(double)
    module.register_buffer("extra", on_last(torch.ones(1), None))
    with pytest.raises(RuntimeError, match=r"missing \['extra'"):
        tensorlift.load_into(module, model, group=group)
    assert torch.equal(module[1].weight, make_module(2)[1].weight)


@scenario
def the_hooks_of_fsdp_need_no_early_read(group):
    from torch.distributed._composable.fsdp import fully_shard

    model = stored("even.safetensors", torch.nn.Linear(5, 12).state_dict())
    module = fully_shard(
        torch.nn.Linear(5, 12, device=DEVICE), mesh=init_device_mesh(DEVICE, (SIZE,))
    )
    seen = []
    tensorlift.load_into(module, model, group=group, progress=lambda *counts: seen.append(counts))
    assert seen[-1] == (4 * 6 * 12 // SIZE,) * 2


@scenario
def all_ranks_hear_of_tied_names_that_differ(group):
    state = {name: tensor.clone() for name, tensor in make_module(1).state_dict().items()}
    with warnings.catch_warnings(action="error"):
        tensorlift.load_into(make_module(2), stored("tied.safetensors", state), group=group)
    state["0.weight"][-1, -1] += 1
    with pytest.warns(UserWarning, match=r"'0.weight' holds the values of '4.weight'"):
        tensorlift.load_into(make_module(2), stored("untied.safetensors", state), group=group)


@scenario
def a_rank_that_dies_leaves_the_old_checkpoint(group):
    """This one goes last. The rank's exit status is 0, so that torchrun spares the others."""
    path, state = (
        stored("survivor", STATE, max_shard_size="1MB"),
        spread(make_state(1), *layouts()[0]),
    )
    victim = 0 if SIZE == 3 else LAST

    def die(done, total):
        if victim == RANK:
            report("a_rank_that_dies_leaves_the_old_checkpoint")
            os._exit(0)

    # A rank can die only once, so one of the world sizes has it die in a load instead.
    call, what = (tensorlift.load, [path]) if SIZE == 2 else (tensorlift.save, [state, path])
    with pytest.raises(RuntimeError):
        call(*what, progress=die, group=group)
    assert_holds(path, STATE)


def report(name):
    with (FOLDER / "passed").open("a") as file:
        file.write(json.dumps([name, RANK]) + "\n")


def main():
    warnings.filterwarnings("error", "(?s).*checksums")
    os.chdir(FOLDER)  # Some scenarios save to relative paths.
    bucketing.BUCKET_SIZE = 150_000  # So that these small tensors take many rounds.
    communicator._HEARTBEAT_INTERVAL = 0.0002  # And so that short reads have heartbeats.
    if BACKEND == "nccl":
        torch.cuda.set_device(RANK)
    dist.init_process_group(
        BACKEND, f"file://{FOLDER}/store", timedelta(seconds=120), world_size=SIZE, rank=RANK
    )
    for name in sys.argv[3:]:
        SCENARIOS[name](dist.group.WORLD)
        report(name)
    os._exit(0)


if __name__ == "__main__":
    main()
