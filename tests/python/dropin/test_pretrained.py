"""`from_pretrained`, ours and under the patch, beside that of transformers and diffusers."""

import contextlib
import threading

import diffusers
import pytest
import torch
import transformers as hf
from fixtures.mounts import slow_mount
from support import BUILD, hub_model

import tensorlift
from tensorlift import _native

pytestmark = pytest.mark.slow
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_local_experts": 4}


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    found, expected = ours.state_dict(), theirs.state_dict()
    assert list(found) == list(expected)
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].device) == (tensor.dtype, tensor.device), name
        assert tensor.is_meta or torch.equal(found[name], tensor), name
    assert len(list(ours.parameters())) == len(list(theirs.parameters()))  # The ties.


@pytest.fixture
def loads(monkeypatch):
    """The number of tensors in each load."""
    counts, load = [], _native.load

    def count(model, **options):
        counts.append(len(options["requests"] or ()))
        return load(model, **options)

    monkeypatch.setattr(_native, "load", count)
    return counts


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    """Its experts are stored apart, and are stacked as they load."""
    folder = tmp_path_factory.mktemp("experts")
    model = hf.MixtralForCausalLM(hf.MixtralConfig(**SIZES)).bfloat16()
    model.save_pretrained(folder, max_shard_size="60KB")
    return folder


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM"),
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
        ("distilbert/distilbert-base-cased-distilled-squad", "AutoModelForQuestionAnswering"),
        ("microsoft/resnet-50", "AutoModelForImageClassification"),
        ("facebook/dinov2-small", "Dinov2Model"),
        ("google/vit-base-patch16-224", "AutoModelForImageClassification"),
        ("openai/whisper-tiny", "AutoModelForSpeechSeq2Seq"),
    ],
)
def test_real_models_are_the_stock_loader_s(name, kind, loads):
    folder, cls = hub_model(name), getattr(hf, kind)
    with tensorlift.serve(folder, companions=True) as server:
        for options in {}, {"dtype": torch.float16, "device_map": {"": "cpu"}}:
            theirs = cls.from_pretrained(folder, **options)
            assert_same(tensorlift.from_pretrained(cls, server.url, **options), theirs)
            with tensorlift.patch():
                assert_same(cls.from_pretrained(folder, **options), theirs)
    assert len(loads) == 3  # With no cast, a local file gives views.


def test_each_shard_is_one_load_and_any_model_can_be_named(experts, loads, tmp_path):
    cls, index = hf.AutoModelForCausalLM, experts / "model.safetensors.index.json"
    theirs = cls.from_pretrained(experts, dtype=torch.float32)
    assert_same(tensorlift.from_pretrained(cls, experts, dtype=torch.float32), theirs)
    count = len(tensorlift.inspect(experts)) - 1
    assert (len(loads), sum(loads)) == (len(list(experts.glob("*.safetensors"))), count)
    assert_same(tensorlift.from_pretrained(cls, index, dtype=torch.float32), theirs)
    tensorlift.save(tensorlift.load(experts), tmp_path / "final.safetensors")
    theirs.config.save_pretrained(tmp_path)
    assert_same(tensorlift.from_pretrained(cls, tmp_path / "final.safetensors"), theirs)


@pytest.mark.parametrize("place", ["cpu", "disk"])
def test_a_device_map_is_followed(place, tmp_path):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES))
    model.save_pretrained(tmp_path / "model")
    places = {"model.layers.1": place, "model.layers.0": "cpu", "lm_head": "cpu"}
    places |= {f"model.{name}": "cpu" for name in ("embed_tokens", "norm", "rotary_emb")}
    options = {"device_map": places, "offload_folder": tmp_path / "offload"}
    with tensorlift.serve(tmp_path / "model", companions=True) as server:
        options["output_loading_info"] = True
        ours, _ = tensorlift.from_pretrained(type(model), server.url, **options)
    tokens = torch.arange(9)[None]
    assert torch.equal(ours(tokens).logits, model(tokens).logits)


def test_on_a_network_mount_only_a_cached_file_gives_views(tmp_path, loads):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**SIZES | {"vocab_size": 50_000}))
    model.save_pretrained(tmp_path)
    with contextlib.ExitStack() as stack:
        try:
            point = stack.enter_context(slow_mount(BUILD, tmp_path))
        except OSError as failure:
            pytest.skip(str(failure))
        assert_same(tensorlift.from_pretrained(type(model), point), model)
        assert len(loads) == 1
        with (point / "model.safetensors").open("rb") as held:
            held.read()
            assert_same(tensorlift.from_pretrained(type(model), point), model)
        assert len(loads) == 1


def test_a_call_that_ends_first_leaves_the_patch_to_another(experts):
    first_has_begun, second_has_begun = threading.Event(), threading.Event()

    class First:
        def from_pretrained(_):
            first_has_begun.set()
            second_has_begun.wait(60)

    class Second:
        def from_pretrained(folder, **options):
            second_has_begun.set()
            first.join()
            return hf.AutoModel.from_pretrained(folder, **options)

    with tensorlift.serve(experts, companions=True) as server:
        first = threading.Thread(target=tensorlift.from_pretrained, args=(First, server.url))
        first.start()
        first_has_begun.wait(60)
        found = tensorlift.from_pretrained(Second, server.url, disable_mmap=True)
        with pytest.raises(ValueError, match="put the subfolder into"):
            tensorlift.from_pretrained(hf.AutoModel, server.url, subfolder="checkpoint-9")
    assert_same(found, hf.AutoModel.from_pretrained(experts))


def test_an_unknown_version_of_transformers_loads_as_it_would(experts, loads, monkeypatch):
    theirs = hf.AutoModel.from_pretrained(experts, dtype=torch.float32)
    monkeypatch.setattr("transformers.__version__", "6.0.0")
    with tensorlift.serve(experts, companions=True) as server:
        ours = tensorlift.from_pretrained(hf.AutoModel, server.url, dtype=torch.float32)
    assert_same(ours, theirs)
    assert loads == []


def test_a_tokenizer_comes_from_a_url_without_the_weights(monkeypatch, tmp_path):
    name = "distilbert/distilgpt2"
    hub_model(name)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    tokenizer = tensorlift.from_pretrained(hf.AutoTokenizer, f"hf://{name}")
    assert tokenizer("Hello world").input_ids == [15496, 995]
    assert not list(tmp_path.rglob("*.safetensors"))
    with pytest.raises(ValueError, match="@revision"):
        tensorlift.from_pretrained(hf.AutoTokenizer, f"hf://{name}", revision="v1")


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_a_pipeline_of_diffusers_comes_from_a_url(variant, tmp_path):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = diffusers.UNet2DModel(8, block_out_channels=[32], **blocks)
    pipeline = diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler())
    pipeline.save_pretrained(tmp_path, max_shard_size="200KB", variant=variant)
    options = {"variant": variant, "dtype": torch.bfloat16}
    with tensorlift.serve(tmp_path, companions=True) as server:
        ours = tensorlift.from_pretrained(diffusers.DiffusionPipeline, server.url, **options)
    assert_same(ours.unet, diffusers.DiffusionPipeline.from_pretrained(tmp_path, **options).unet)


def small_autoencoder(folder, **options):
    model = diffusers.AutoencoderKL(block_out_channels=[32]).half()
    model.save_pretrained(folder, **options)
    return type(model)


@pytest.mark.parametrize("shard_size", ["1GB", "100KB"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"dtype": torch.bfloat16},
        {"dtype": torch.float64, "device_map": {"": "cpu"}, "disable_mmap": True},
        {"dtype": torch.bfloat16, "low_cpu_mem_usage": False},
    ],
)
def test_diffusers_casts_as_it_reads(options, shard_size, loads, tmp_path, monkeypatch):
    cls = small_autoencoder(tmp_path, max_shard_size=shard_size)
    if "low_cpu_mem_usage" not in options:
        monkeypatch.setattr(cls, "_keep_in_fp32_modules", ["conv_in"])
    theirs = cls.from_pretrained(tmp_path, **options)
    with tensorlift.serve(tmp_path, companions=True) as server:
        assert_same(tensorlift.from_pretrained(cls, server.url, **options), theirs)
    count = len(theirs.state_dict())
    assert (len(loads), sum(loads)) == (1, count)
    with tensorlift.patch():
        assert_same(cls.from_pretrained(tmp_path, **options), theirs)
    assert sum(loads) == count * (1 if "low_cpu_mem_usage" in options else 2)


def test_diffusers_renames_outdated_tensors_and_still_gives_adapters_a_dict(tmp_path):
    cls, path = small_autoencoder(tmp_path), tmp_path / "diffusion_pytorch_model.safetensors"
    state = {k.replace("to_q", "query"): v for k, v in tensorlift.load(path).items()}
    tensorlift.save(state | {"unexpected": torch.ones(3)}, path)
    with tensorlift.patch():
        ours = cls.from_pretrained(tmp_path)
        assert isinstance(diffusers.models.modeling_utils.load_state_dict(path), dict)
    assert_same(ours, cls.from_pretrained(tmp_path))
    path.write_bytes(path.read_bytes()[:-9])
    with tensorlift.patch(), pytest.raises(OSError, match=path.name):
        cls.from_pretrained(tmp_path)
