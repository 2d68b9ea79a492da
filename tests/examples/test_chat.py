"""The Llama example: its checkpoints, its values and its plans."""

import itertools
import json
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from benchmarks.decoding import MODELS, Setting
from examples import chat, llama
from examples.llama_checkpoint import Checkpoint, CheckpointError
from jax_xpu._tools.explain.outline import outline
from tests.reference import normal
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import Allocate, walk
from xpu_compiler.target import named_target

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ROPE = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64}
TINY = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 50,
    "attention_bias": True,
    "rope_scaling": {"rope_type": "llama3", **ROPE},
}


def cpu():
    return jax.devices("cpu")[0]


def tiny_checkpoint(folder, **changes):
    """In two shards, of float32."""
    (folder / "config.json").write_text(json.dumps(TINY))
    shapes = llama.parameter_shapes(Checkpoint(str(folder)).config)
    tensors = {
        name: normal(shape, seed=i) / np.float32(shape[-1] ** 0.5) for i, (name, shape) in enumerate(shapes.items())
    }
    tensors = {name: x + ("norm" in name) for name, x in tensors.items()}
    files = {name: f"part{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for file in set(files.values()):
        save_file({name: x for name, x in tensors.items() if files[name] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    (folder / "config.json").write_text(json.dumps(TINY | changes))
    return Checkpoint(str(folder))


def exact_logits(config, weights, tokens):
    """In float64, with no cache, and with rotations as products of complex numbers."""

    def tensor(name):
        if not isinstance(weights[name], llama.Quantised):
            return np.asarray(weights[name]).astype(float)
        codes, scales = (np.asarray(x).astype(float) for x in weights[name])
        return (codes * scales.repeat(codes.shape[1] // scales.shape[1], 1)).astype(llama.BF16).astype(float)

    def normed(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + config.eps) * tensor(f"{name}.weight")

    def linear(x, name):
        return x @ tensor(f"{name}.weight").T + (tensor(f"{name}.bias") if f"{name}.bias" in weights else 0)

    def heads(x):
        x = x.reshape(len(x), -1, config.depth)
        return x.repeat(config.heads // x.shape[1], 1).swapaxes(0, 1)

    def turned(x):
        real, imaginary = np.split(heads(x), 2, -1)
        return (real + 1j * imaginary) * np.exp(1j * np.outer(range(len(x)), config.frequencies))

    x = tensor(llama.EMBEDDING)[tokens]
    for layer in (f"model.layers.{number}" for number in range(config.layers)):
        q, k, v = (linear(normed(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.{n}_proj") for n in "qkv")
        shares = np.tril(np.exp((turned(q) @ turned(k).conj().swapaxes(1, 2)).real / config.depth**0.5))
        mixed = shares / shares.sum(-1, keepdims=True) @ heads(v)
        x = x + linear(mixed.swapaxes(0, 1).reshape(len(x), -1), f"{layer}.self_attn.o_proj")
        gate, up = (
            linear(normed(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.{n}_proj") for n in ("gate", "up")
        )
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return normed(x, "model.norm") @ tensor(llama.EMBEDDING if config.is_tied else llama.HEAD).T


def stepped_logits(config, weights, tokens, device):
    """Of the last three tokens: the prompt's end, and two steps of decoding."""

    @partial(jax.jit, donate_argnums=0)
    def step(cache, weights, tokens, position):
        cache, states = llama.extend(config, cache, weights, tokens, position)
        return cache, llama.logits(config, weights, states[0, -1])

    weights, found = jax.device_put(jax.tree.map(np.asarray, weights), device), []
    with jax.default_device(device):
        cache = jax.device_put(llama.empty_cache(config, 1, 256), device)
        for start, stop in itertools.pairwise([0, *range(len(tokens) - 2, len(tokens) + 1)]):
            cache, logits = step(cache, weights, np.array([tokens[start:stop]], np.int32), np.int32(start))
            found.append(np.asarray(logits))
    return np.array(found)


def error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.slow
def test_the_model_is_llama(tmp_path):
    checkpoint, tokens = tiny_checkpoint(tmp_path), list(range(3, 40, 2))
    weights = checkpoint.load_weights("bf16", cpu())
    exact = exact_logits(checkpoint.config, weights, tokens)[-3:]
    assert error(stepped_logits(checkpoint.config, weights, tokens, cpu()), exact) < 0.02


def test_llama_3_stretches_only_slow_rotations():
    plain, stretched = (np.array(llama.frequencies(16, {"rope_theta": 1e4} | x)) for x in ({}, TINY["rope_scaling"]))
    between = (64 * plain[1] / (2 * np.pi) - 1) / 3
    np.testing.assert_allclose(stretched[[0, 1, -1]] / plain[[0, 1, -1]], [1, between + (1 - between) / 8, 1 / 8])


@pytest.mark.slow
def test_a_reply_depends_only_on_its_prompt(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path)
    fresh = partial(chat.Generator, checkpoint.config, checkpoint.load_weights("int8", cpu()), 150, 0, 0)
    used, text = fresh(), np.random.default_rng(0).integers(50, size=149).tolist()
    for prompt in (text[:70], text[:140], text[:64], [*text[:20], 7], text[:1], text):
        reply = list(used.after(prompt))
        assert len(prompt) + len(reply) == 150
        assert reply[:4] == list(itertools.islice(fresh().after(prompt), 4))
    assert chat._step._cache_size() == 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2"}, "its architecture is 'gpt2'"),
        ({"sliding_window": 128}, "sliding window"),
        ({"quantization_config": {}}, "already quantised"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope scaling is 'yarn'"),
        ({"rope_scaling": {"type": "linear"}}, "lacks 'factor'"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"vocab_size": 500}, r"config.json implies \(500, 64\)"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(tmp_path, changes, words):
    with pytest.raises(CheckpointError, match=words):
        tiny_checkpoint(tmp_path, **changes).load_weights("bf16", cpu())


def test_missing_and_broken_files_are_named(tmp_path):
    with pytest.raises(SystemExit, match=r"Found no config\.json"):
        chat.main(["--model", str(tmp_path)])
    checkpoint = tiny_checkpoint(tmp_path)
    (tmp_path / "part1.safetensors").write_bytes(b"cut short")
    with pytest.raises(CheckpointError, match=r"Cannot read .* from .*part1"):
        checkpoint.load_weights("bf16", cpu())


def test_a_model_that_is_too_large_is_told_what_would_fit(tmp_path):
    checkpoint = tiny_checkpoint(tmp_path)
    checkpoint.config = MODELS["8b"]
    with pytest.raises(CheckpointError, match=r"needs 16\.8 GB, and the device has 12\.0 GB\. Try --weights int8"):
        chat.check_fit(checkpoint, "bf16", 4096, 12 * 10**9)
    chat.check_fit(checkpoint, "int4", 4096, 6 * 10**9)


def decoding_program(model, weight_type, layers, chip="bmg"):
    setting = Setting(replace(MODELS[model], layers=layers), weight_type, 1)
    exported = jax.export.export(jax.jit(setting.step, donate_argnums=0), platforms=["xpu"])(*setting.argument_types())
    return compile_module(exported.mlir_module_serialized, named_target(chip))


def test_a_layer_takes_at_most_ten_launches():
    two, three = (len(outline(decoding_program("1b", "bf16", layers)).steps) for layers in (2, 3))
    assert three - two <= 10


@pytest.mark.parametrize("chip", ["bmg", "lnl", "dg2"])
def test_a_step_in_int4_holds_nothing_large_beside_its_arguments(chip):
    commands = walk(decoding_program("8b", "int4", 2, chip).commands)
    assert max(x.nbytes for x in commands if isinstance(x, Allocate)) < 4 << 20


@pytest.mark.slow
@pytest.mark.parametrize("weight_type", llama.WEIGHT_TYPES)
def test_smollm2_has_the_logits_of_the_cpu_backend(device, weight_type):
    checkpoint = Checkpoint(SMOL)
    tokens = checkpoint.tokenizer.encode("The river that runs through Paris, the capital of France, is called the").ids
    config, tokens, weights = checkpoint.config, list(tokens), checkpoint.load_weights(weight_type, device)
    ours, theirs = (stepped_logits(config, weights, tokens, each) for each in (device, cpu()))
    exact = exact_logits(config, weights, tokens)[-3:]
    print(f"{error(ours, theirs)=:.4f}, {error(ours, exact)=:.4f}, {error(theirs, exact)=:.4f}")
    assert error(ours, exact) < 2 * error(theirs, exact) < 0.2
    assert checkpoint.tokenizer.decode([int(ours[-1].argmax())]) == " Se"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int4])
def test_quantising_loses_about_half_a_step(device, dtype):
    matrix = normal((70, 384), llama.BF16)
    matrix[3] = 0
    codes, scales = (np.asarray(x).astype(float) for x in llama.quantise(jax.device_put(matrix, device), dtype))
    assert error(codes * scales.repeat(128, 1), matrix.astype(float)) < 1.7 / 2 ** jnp.iinfo(dtype).bits


@pytest.mark.slow
def test_a_conversation(capsys):
    chat.main(["What is the capital of France?", "And of Italy?", "--temperature", "0", "--tokens", "9"])
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Paris", "Rome", "tokens a second", "peak memory"))
