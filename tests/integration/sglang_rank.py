"""One rank that builds SGLang's models on the CPU, for test_sglang.py. It cannot generate."""

import os
from types import SimpleNamespace

import torch
from engine_ranks import run_cases
from sglang.srt.configs.device_config import DeviceConfig
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed import bootstrap, destroy_model_parallel
from sglang.srt.model_executor.model_runner_components import load_model_utils, weight_updater
from sglang.srt.model_loader.loader import get_model_loader
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import SpawnRanks, get_parallel, get_serving, publish
from sglang.srt.server_args import prepare_server_args


def start(folder, words):
    """The words are those of `sglang serve`."""
    arguments = prepare_server_args([*words, "--device=cpu"])
    arguments.resolve_once()
    ranks = SpawnRanks(world_rank=int(os.environ["RANK"]), dp_rank=None, gpu_id=0)
    if torch.distributed.is_initialized():
        destroy_model_parallel()
    publish(arguments, role="scheduler", ranks=ranks)
    bootstrap._init_parallel_groups(
        backend="gloo", dist_init_method=f"file://{folder}/meeting", server_args=arguments, gpu_id=0
    )
    config = ModelConfig.from_server_args(arguments)
    bootstrap.init_layer_runtime(model_config=config)
    return config


def update(model, config, load_config, path):
    runner = SimpleNamespace(load_config=load_config, model=model)
    updater = weight_updater.WeightUpdater(
        tp_rank=get_parallel().tp_rank,
        device="cpu",
        gpu_id=0,
        model_config=config,
        custom_weight_loaders={},
        get_model=lambda: model,
        update_model_fields=lambda *_, **__: None,
        recapture_cuda_graph=None,
        get_model_runner=lambda: runner,
    )
    is_done, message = updater.update_weights_from_disk(path, "auto")
    assert is_done, message


def load(folder, words, updated_from, has_plugins):
    if has_plugins:
        load_plugins()
    config, device = start(folder, words), DeviceConfig("cpu", 0)
    load_config = load_model_utils.build_model_selection_load_config(None)
    loader = get_model_loader(load_config, config)
    model = loader.construct_model(model_config=config, device_config=device)
    for parameter in model.parameters():  # Memory that no weight fills is the same on each run.
        parameter.data.view(-1).view(torch.uint8).fill_(1)
    loader.load_weights(model=model, model_config=config, device_config=device)
    if updated_from:
        for parameter in model.parameters():
            parameter.data.zero_()
        update(model, config, load_config, updated_from)
    return model, get_serving().served_model_name


run_cases(load)
