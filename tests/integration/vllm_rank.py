"""vllm_rank.py FOLDER: one rank that builds vLLM's models on the CPU, for test_vllm.py.

FOLDER/cases.json has command lines of `vllm serve`, all with the same numbers of ranks. For each,
this writes the digests of the parameters, and what Tensorlift reported.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import torch
from fixtures import vllm_on_cpu
from vllm.config import set_current_vllm_config
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading
from vllm.model_executor.model_loader.reload.inplace import reload_weights

from tensorlift._api import traced

FOLDER = Path(sys.argv[1])
reports = []


def run_and_note(*arguments, original=traced.run_traced):
    result, report = original(*arguments)
    reports.append(report._asdict())
    return result, report


def as_bytes(parameter):
    return parameter.data.reshape(-1).view(torch.uint8)


def digests(model):
    return {
        name: hashlib.sha256(as_bytes(parameter).numpy()).hexdigest()
        for name, parameter in model.named_parameters()
    }


def load(words, reloads):
    config = vllm_on_cpu.configure(words)
    with set_current_vllm_config(config):
        loader = get_model_loader(config.load_config)
        model = vllm_on_cpu.create_model(config, loader, FOLDER)
        record_metadata_for_reloading(model)
        loader.load_weights(model, config.model_config)
        if reloads:  # As after a sleep that has discarded the weights.
            for parameter in model.parameters():
                parameter.data.zero_()
            reload_weights(config, model, None, None, True)
    return {
        "digests": digests(model),
        "report": reports.pop() if reports else None,
        "name": config.model_config.served_model_name,
    }


traced.run_traced = run_and_note
cases = json.loads((FOLDER / "cases.json").read_text())
for number, case in enumerate(cases):
    (FOLDER / f"{number}-{os.environ['RANK']}.json").write_text(json.dumps(load(*case)))
os._exit(0)
