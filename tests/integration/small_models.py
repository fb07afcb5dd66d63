"""Small models of several architectures, with random weights."""

import json

import torch
import transformers as hf

import tensorlift

SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 500}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 32}
VISION = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "image_size": 28}
VISION |= {"num_attention_heads": 4, "patch_size": 14, "hidden_act": "relu"}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
LATENT = {"kv_lora_rank": 32, "q_lora_rank": 64, "qk_nope_head_dim": 32, "qk_rope_head_dim": 16}
LATENT |= {"v_head_dim": 32, "num_key_value_heads": 8, "first_k_dense_replace": 1}
LATENT |= {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 128}
YARN = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 2048}
LATENT |= {"n_group": 1, "topk_group": 1, "rope_parameters": YARN}
LATENT |= {"moe_layer_freq": 1, "topk_method": "noaux_tc", "scoring_func": "sigmoid"}
# vLLM's wheel has no kernels for the CPU, and a model looks those of GELU up when it is built.
MODELS = {
    "llama": lambda: hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES)),
    "tied": lambda: hf.Qwen2ForCausalLM(hf.Qwen2Config(**SIZES, tie_word_embeddings=True)),
    "experts": lambda: hf.Qwen3MoeForCausalLM(hf.Qwen3MoeConfig(**SIZES, **EXPERTS)),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(n_embd=256, n_layer=2, n_head=8, activation_function="relu")
    ),
    "neox": lambda: hf.GPTNeoXForCausalLM(
        hf.GPTNeoXConfig(
            **{k: v for k, v in SIZES.items() if k != "num_key_value_heads"}, hidden_act="relu"
        )
    ),
    "llava": lambda: hf.LlavaForConditionalGeneration(
        hf.LlavaConfig(
            vision_config=hf.CLIPVisionConfig(**VISION),
            text_config=hf.LlamaConfig(**SIZES),
            image_token_index=499,
            projector_hidden_act="relu",
        )
    ),
    "deepseek": lambda: hf.DeepseekV3ForCausalLM(hf.DeepseekV3Config(**SIZES | LATENT)),
    "fp8": lambda: MODELS["llama"](),
    "untied": lambda: MODELS["llama"](),
}


def quantise(folder):
    state = tensorlift.load(folder)
    for name in [name for name in state if name.endswith("proj.weight")]:
        scale = state[name].float().abs().max() / 448
        state[name] = (state[name] / scale).to(torch.float8_e4m3fn)
        state[f"{name}_scale"] = scale
    tensorlift.save(state, folder)
    return {"quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic"}}


def write_model(name, folder):
    torch.manual_seed(0)
    model = MODELS[name]().to(torch.bfloat16)
    for parameter in model.parameters():
        parameter.data.normal_()
    model.save_pretrained(folder, max_shard_size="2MB")
    if name == "llava":  # These are the names that published checkpoints have.
        tower = "vision_tower.", "vision_tower.vision_model."
        tensorlift.save({k.replace(*tower): v for k, v in tensorlift.load(folder).items()}, folder)
    # This config claims a tie that the weights do not have, which vLLM learns from the headers.
    changes = {"tie_word_embeddings": True} if name == "untied" else {}
    changes |= quantise(folder) if name == "fp8" else {}
    config = folder / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
