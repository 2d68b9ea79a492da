"""Generates text with GPT-2 on the `xpu` platform, and checks the tokens against JAX's CPU backend."""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from examples import gpt2, hub
from examples.layers import Params


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def greedy_step(
    config: gpt2.Config, cache: gpt2.Cache, params: Params, tokens: jax.Array, position: jax.Array
) -> tuple[gpt2.Cache, jax.Array, jax.Array]:
    cache, logits = gpt2.extend(config, cache, params, tokens, position)
    return cache, jnp.argmax(logits, axis=-1, keepdims=True), position + tokens.shape[1]


def generate(
    config: gpt2.Config, params: Params, prompt: Sequence[int], count: int, device: jax.Device
) -> Iterator[int]:
    shape = config.cache_shape(1, len(prompt) + count)
    empty = [(np.zeros(shape, np.float32), np.zeros(shape, np.float32)) for _ in range(config.layers)]
    cache, tokens, position = jax.device_put((empty, np.array([prompt], np.int32), np.int32(0)), device)
    for _ in range(count):
        cache, tokens, position = greedy_step(config, cache, params, tokens, position)
        yield np.asarray(tokens).item()


def timed_generation(
    config: gpt2.Config, weights: dict[str, np.ndarray], prompt: Sequence[int], count: int, device: jax.Device
) -> list[int]:
    params = jax.device_put(weights, device)
    start = time.perf_counter()
    stream = generate(config, params, prompt, count, device)
    tokens = [next(stream), next(stream)]  # these compile: one program for the prompt, one for a single token
    warm = time.perf_counter()
    tokens += stream
    rate = (count - 2) / (time.perf_counter() - warm)
    print(f"{device.platform} ({device.device_kind}): {rate:.1f} tokens a second, after {warm - start:.1f} s to start")
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The history of the city begins in")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a GPT-2 checkpoint on Hugging Face")
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    arguments = parser.parse_args()

    tokenizer = hub.load_tokenizer(arguments.model)
    sizes = hub.load_config(arguments.model)
    config = gpt2.Config(sizes["n_layer"], sizes["n_head"], sizes["n_embd"], sizes["vocab_size"], sizes["n_positions"])
    prompt = list(tokenizer.encode(arguments.prompt).ids)
    if not prompt:
        parser.error("the prompt is empty")
    if not 3 <= arguments.tokens <= config.positions - len(prompt):
        parser.error(f"--tokens must be from 3 to {config.positions - len(prompt)} with this prompt")
    weights = gpt2.from_checkpoint(config, hub.load_weights(arguments.model))

    tokens = timed_generation(config, weights, prompt, arguments.tokens, jax.devices("xpu")[0])
    print(f"\n{tokenizer.decode(prompt + tokens).rstrip()}\n")
    expected = timed_generation(config, weights, prompt, arguments.tokens, jax.devices("cpu")[0])
    if tokens != expected:
        sys.exit(f"The CPU backend chose other tokens:\n{tokenizer.decode(prompt + expected)}")
    print("The greedy tokens equal those of JAX's CPU backend.")


if __name__ == "__main__":
    main()
