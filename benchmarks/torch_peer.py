"""`torch.compile` at its defaults, on the cases' PyTorch equivalents."""

from collections.abc import Callable
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.case import Case
from benchmarks.peers import Executable, Footprint
from examples.gpt2 import Config


def _gelu(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


def _rotary_embedding(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def _attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    grouped = q.shape[1] != k.shape[1]
    return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=grouped).transpose(1, 2)


def _gpt2_forward(config: Config, params: dict[str, Tensor], tokens: Tensor) -> Tensor:
    def dense(name: str, x: Tensor) -> Tensor:
        return x @ params[f"{name}.weight"] + params[f"{name}.bias"]

    def norm(name: str, x: Tensor) -> Tensor:
        return _layer_norm(x, params[f"{name}.weight"], params[f"{name}.bias"])

    x = params["wte.weight"][tokens] + params["wpe.weight"][: tokens.shape[1]]
    for layer in range(config.layers):
        packed = dense(f"h.{layer}.attn.c_attn", norm(f"h.{layer}.ln_1", x))
        q, k, v = packed.unflatten(-1, (3, config.heads, -1)).unbind(2)
        x = x + dense(f"h.{layer}.attn.c_proj", _attention(q, k, v, is_causal=True).flatten(2))
        x = x + dense(f"h.{layer}.mlp.c_proj", _gelu(dense(f"h.{layer}.mlp.c_fc", norm(f"h.{layer}.ln_2", x))))
    return norm("ln_f", x) @ params["wte.weight"].T


# A case named "<key>_backward" takes the gradients of the same function.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "bias_gelu": lambda x, bias: _gelu(x + bias),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "softmax": lambda x: torch.softmax(x, -1),
    "layer_norm": _layer_norm,
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "rotary_embedding": _rotary_embedding,
    "cross_entropy": lambda logits, labels: functional.cross_entropy(logits.float(), labels.long()),
    "transpose": lambda x: x.T.contiguous(),
    "column_sum": lambda x: x.sum(0),
    "full_sum": lambda x: x.square().sum(),
    **{f"matmul_{name}": lambda a, b: a @ b for name in ("square", "skinny", "vector", "deep", "batched")},
    "matmul_transposed_lhs": lambda a, b: a.T @ b,
    "matmul_transposed_rhs": lambda a, b: a @ b.T,
    "matmul_bias_gelu": lambda a, b, bias: _gelu(a @ b + bias),
    "attention": partial(_attention, is_causal=False),
    "attention_causal": partial(_attention, is_causal=True),
    "attention_causal_grouped": partial(_attention, is_causal=True),
    "gpt2_forward": partial(_gpt2_forward, Config()),
}


def _gradients(function: Callable[..., Tensor], cotangent: Tensor, *arguments: Tensor) -> Any:
    leaves = [argument.detach().requires_grad_() for argument in arguments]
    return torch.autograd.grad(function(*leaves), leaves, cotangent)


class TorchPeer:
    name = "torch.compile"

    def __init__(self) -> None:
        # Cases share code, and past this limit PyTorch would run them eagerly.
        torch._dynamo.config.recompile_limit = len(_FUNCTIONS)

    def compile(self, case: Case) -> Executable | None:
        """PyTorch compiles on the first call, so there is no compile time to report."""
        function = _FUNCTIONS.get(case.name.removesuffix("_backward"))
        if function is None:
            return None
        compiled = torch.compile(function, dynamic=False)
        return Executable(partial(_gradients, compiled) if case.name.endswith("_backward") else compiled, None)

    def put(self, array: np.ndarray) -> Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return torch.from_numpy(array.view(np.int16)).cuda().view(torch.bfloat16)
        return torch.from_numpy(array).cuda()

    def get(self, array: Tensor) -> np.ndarray:
        array = array.detach().contiguous()
        if array.dtype == torch.bfloat16:
            return np.asarray(array.view(torch.int16).cpu()).view(ml_dtypes.bfloat16)
        return np.asarray(array.cpu())

    def wait(self, results: Any) -> None:
        torch.cuda.synchronize()

    def footprint(self, executable: Executable, run: Callable[[int], Any]) -> Footprint:
        torch.cuda.reset_peak_memory_stats()
        in_use = torch.cuda.memory_allocated()
        run(1)
        return Footprint(torch.cuda.max_memory_allocated() - in_use)
