"""One rank that builds vLLM's models on the CPU, for test_vllm.py."""

from contextlib import nullcontext
from unittest import mock

import torch
from engine_ranks import run_cases
from fixtures import vllm_on_cpu
from vllm.config import set_current_vllm_config
from vllm.distributed.weight_transfer import WeightTransferEngineFactory
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.model_executor.model_loader.reload.inplace import reload_weights

# The wheel has no kernels for these on the CPU.
REPACK = "vllm.model_executor.layers.fused_moe.experts.cpu_moe.cpu_prepack_moe_weight"
REQUANTISE = "vllm.model_executor.layers.quantization.fp8.Fp8LinearMethod"
SHUFFLE = (
    "vllm.model_executor.layers.fused_moe.unquantized_fused_moe_method"
    ".convert_to_unquantized_kernel_format"
)


def shuffle(backend, *, w13_weight, w2_weight, **others):
    """Some kernels for GPUs want their weights in an order of their own."""
    return w13_weight.flip(-1), w2_weight.flip(-1)


def follow(config, model, published, versions, reloads, disturbs):
    """As vLLM's worker does. `reloads` is how many of the updates may load a whole model."""
    arguments = config.weight_transfer_config, config, torch.device("cpu"), model
    engine = WeightTransferEngineFactory.create_engine(*arguments)
    engine.init_transfer_engine(engine.parse_init_info({"folder": published}))
    with mock.patch.object(engine, "_reload", wraps=engine._reload) as reload:
        for version in versions:
            if version == versions[-1] and disturbs:
                max(model.parameters(), key=torch.numel).data[-1] += 1
            engine.start_weight_update()
            engine.update_weights({"version": version})
            engine.finish_weight_update()
    assert reload.call_count == reloads


def load(folder, words, reloads, updates=None, repacks=False):
    """The words are those of `vllm serve`."""
    config = vllm_on_cpu.configure(words)
    with (
        set_current_vllm_config(config),
        mock.patch(REPACK, lambda weight, isa: weight),
        mock.patch(SHUFFLE, shuffle) if repacks else nullcontext(),
        mock.patch(f"{REQUANTISE}.process_weights_after_loading"),
    ):
        loader = get_model_loader(config.load_config)
        model = vllm_on_cpu.create_model(config, loader, folder)
        record_metadata_for_reloading(model)
        loader.load_weights(model, config.model_config)
        if reloads:  # As after a sleep that has discarded the weights.
            for parameter in model.parameters():
                parameter.data.zero_()
            reload_weights(config, model, None, None, True)
        if updates:
            follow(config, model, *updates)
    return model, config.model_config.served_model_name


run_cases(load)
