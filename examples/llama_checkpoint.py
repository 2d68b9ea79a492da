"""Reads a checkpoint of the Llama architecture, from Hugging Face or from a folder."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import jax
import jinja2.sandbox
from huggingface_hub import errors, hf_hub_download
from safetensors import SafetensorError, safe_open
from tokenizers import CompiledTokenizer, Tokenizer

from examples import llama

Message = Mapping[str, str]  # its role and its content


class CheckpointError(Exception):
    """Its text tells the user what is wrong."""


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


def _config_of(fields: Mapping[str, Any]) -> llama.Config:
    if (kind := fields.get("model_type")) not in ("llama", "mistral"):
        _refuse(f"its architecture is {kind!r}, and only Llama's is known here")
    if fields.get("sliding_window") or fields.get("hidden_act", "silu") != "silu":
        _refuse("it has a sliding window, or another activation than SiLU, and Llama has neither")
    if "quantization_config" in fields:
        _refuse("it is already quantised. Take the original, and choose the type with --weights")
    width, heads = fields["hidden_size"], fields["num_attention_heads"]
    depth = fields.get("head_dim") or width // heads
    rope = {"rope_theta": fields.get("rope_theta", 1e4)} | (
        fields.get("rope_parameters") or fields.get("rope_scaling") or {}
    )
    return llama.Config(
        layers=fields["num_hidden_layers"],
        width=width,
        hidden=fields["intermediate_size"],
        heads=heads,
        key_heads=fields.get("num_key_value_heads") or heads,
        depth=depth,
        vocabulary=fields["vocab_size"],
        frequencies=llama.frequencies(depth, rope),
        eps=fields.get("rms_norm_eps", 1e-6),
        is_tied=fields.get("tie_word_embeddings", False),
        biased=tuple(part for part, key in (("self_attn", "attention_bias"), ("mlp", "mlp_bias")) if fields.get(key)),
    )


class Checkpoint:
    """Only its small files are fetched before `load_weights`."""

    def __init__(self, model: str) -> None:
        self.model = model
        self._fields = self._read(self._required("config.json"))
        try:
            self.config = _config_of(self._fields)
        except (KeyError, ValueError) as error:
            reason = f"its config.json lacks {error}" if isinstance(error, KeyError) else error
            raise CheckpointError(f"Cannot run {model}: {reason}.") from None
        self.positions: int = self._fields.get("max_position_embeddings", 2048)

    def _find(self, name: str) -> Path | None:
        if Path(self.model).is_dir():
            return path if (path := Path(self.model, name)).is_file() else None
        try:
            return Path(hf_hub_download(self.model, name))
        except errors.EntryNotFoundError:  # also raised where the hub cannot be reached
            return None
        except errors.GatedRepoError:
            raise CheckpointError(f"{self.model} is gated. Accept its terms, and run `hf auth login`.") from None
        except (errors.HFValidationError, errors.HfHubHTTPError) as error:
            raise CheckpointError(f"{self.model} is no folder, and Hugging Face does not give it: {error}") from None

    def _required(self, name: str) -> Path:
        if path := self._find(name):
            return path
        advice = "" if Path(self.model).is_dir() else " Check its name and the connection to Hugging Face."
        raise CheckpointError(f"Found no {name} in {self.model}.{advice}")

    @staticmethod
    def _read(path: Path | None) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise CheckpointError(f"Cannot read {path}: {error}") from None

    @cached_property
    def tokenizer(self) -> CompiledTokenizer:
        return Tokenizer.from_file(str(self._required("tokenizer.json"))).compile()

    @cached_property
    def _tokenizer_fields(self) -> dict[str, Any]:
        return self._read(self._find("tokenizer_config.json"))

    @cached_property
    def _special_texts(self) -> dict[str, str]:
        found = {key: value for key, value in self._tokenizer_fields.items() if key.endswith("_token")}
        return {key: value["content"] if isinstance(value, dict) else value for key, value in found.items() if value}

    @cached_property
    def stop_tokens(self) -> set[int]:
        listed = [x.get("eos_token_id") for x in (self._fields, self._read(self._find("generation_config.json")))]
        listed.append(self.tokenizer.token_to_id(self._special_texts.get("eos_token", "")))
        return {token for each in listed for token in (each if isinstance(each, list) else [each]) if token is not None}

    @cached_property
    def _template(self) -> jinja2.Template | None:
        text = self._tokenizer_fields.get("chat_template")
        if isinstance(text, list):
            text = next((each["template"] for each in text if each["name"] == "default"), None)
        if not text and (path := self._find("chat_template.jinja")):
            text = path.read_text()
        # It is a program from the model's publisher, so it runs in a sandbox.
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        functions = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        return sandbox.from_string(text, functions | self._special_texts) if text else None

    def prompt_for(self, messages: Sequence[Message]) -> list[int]:
        """A model with no chat template just continues the text."""
        try:
            text = self._template and self._template.render(messages=messages, add_generation_prompt=True)
        except (jinja2.TemplateError, ValueError) as error:
            raise CheckpointError(f"The chat template of {self.model} fails: {error}") from None
        plain = "".join(message["content"] for message in messages)
        return list(self.tokenizer.encode(text or plain, add_special_tokens=not text).ids)

    def load_weights(self, weight_type: str, device: jax.Device) -> llama.Weights:
        """One tensor at a time, the largest first, so that neither host nor device ever holds the whole in bf16."""
        shapes = llama.parameter_shapes(self.config)
        single = self._find("model.safetensors")
        if not single and not (index := self._find("model.safetensors.index.json")):
            raise CheckpointError(f"Found no weights in {self.model}. They must be in the safetensors format.")
        files = {} if single else self._read(index).get("weight_map", {})
        paths = {name: self._required(name) for name in sorted({*files.values()})}
        weights = {}
        for name in sorted(shapes, key=lambda name: -math.prod(shapes[name])):
            if not (path := single or paths.get(files.get(name))):
                raise CheckpointError(f"{self.model} lacks the tensor {name}.")
            try:
                with safe_open(path, "numpy") as file:
                    tensor = file.get_tensor(name)
            except SafetensorError as error:
                raise CheckpointError(f"Cannot read {name} from {path}: {error}") from None
            if tensor.shape != shapes[name]:
                raise CheckpointError(f"{name} has the shape {tensor.shape}, but config.json implies {shapes[name]}.")
            on_device = jax.device_put(tensor.astype(llama.BF16, copy=False), device)
            weights[name] = jax.block_until_ready(llama.stored(name, on_device, weight_type))
        return weights
