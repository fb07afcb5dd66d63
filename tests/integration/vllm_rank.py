"""One rank that builds vLLM's models on the CPU, for test_vllm.py."""

from engine_ranks import run_cases
from fixtures import vllm_on_cpu
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.model_executor.model_loader.reload.inplace import reload_weights


def load(folder, words, reloads):
    """The words are those of `vllm serve`."""
    config = vllm_on_cpu.configure(words)
    with set_current_vllm_config(config):
        loader = get_model_loader(config.load_config)
        model = vllm_on_cpu.create_model(config, loader, folder)
        record_metadata_for_reloading(model)
        loader.load_weights(model, config.model_config)
        if reloads:  # As after a sleep that has discarded the weights.
            for parameter in model.parameters():
                parameter.data.zero_()
            reload_weights(config, model, None, None, True)
    return model, config.model_config.served_model_name


run_cases(load)
