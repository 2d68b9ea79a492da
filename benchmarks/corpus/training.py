"""Random parameters for Flax and Equinox models, and a whole optimizer step as a case."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import optax

from benchmarks.case import Case, Input
from benchmarks.corpus.program import call

# A ReLU whose input is within rounding of zero has either slope. One in a million moves a gradient by a thousandth.
KINKED_TOLERANCE = 1e-2
SMOOTH_TOLERANCE = 1e-3
BF16_TOLERANCE = 0.06


def types_of(inputs: Any) -> Any:
    return jax.tree.map(lambda spec: spec.type, inputs)


def flax_variables(model: Any, *inputs: Any) -> Any:
    def spec(path: Any, type_: jax.ShapeDtypeStruct) -> Input:
        name, shape, dtype = path[-1].key, type_.shape, type_.dtype.name
        if name == "kernel":
            splits_heads = path[-2].key in ("query", "key", "value") and len(shape) == 3
            return Input(shape, dtype, (shape[0] if splits_heads else math.prod(shape[:-1])) ** -0.5)
        return Input(shape, dtype, 0.3 if name == "embedding" else 0.05, mean=float(name in ("scale", "var")))

    types = jax.eval_shape(lambda *arrays: model.init(jax.random.key(0), *arrays), *types_of(inputs))
    return jax.tree.map_with_path(spec, types)


def equinox_parameters(make: Callable[[jax.Array], Any]) -> tuple[Any, Callable[[Any], Any]]:
    """The arrays of the model that `make(key)` gives, and a function from those to the model."""

    def spec(path: Any, type_: jax.ShapeDtypeStruct) -> Input:
        if "weight" in str(path[-1]) and type_.ndim > 1:
            return Input(type_.shape, type_.dtype.name, math.prod(type_.shape[1:]) ** -0.5)
        return Input(type_.shape, type_.dtype.name, 0.05, mean=float("weight" in str(path[-1])))

    model = eqx.filter_eval_shape(lambda: make(jax.random.key(0)))
    types, rest = eqx.partition(model, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    return jax.tree.map_with_path(spec, types), lambda arrays: eqx.combine(arrays, rest)


def optimizer_state(types: Any) -> Any:
    """As some way into training. From zeros, Adam would turn the rounding in a gradient of zero into a full step.

    The first moments are small, so that the new ones show the gradients.
    """

    def spec(path: Any, type_: jax.ShapeDtypeStruct) -> Input:
        if type_.dtype.kind == "i":
            return Input(type_.shape, type_.dtype.name, spread=0, mean=100)
        if ".nu" in jax.tree_util.keystr(path):
            return Input(type_.shape, type_.dtype.name, spread=1e-5, mean=1e-4)
        return Input(type_.shape, type_.dtype.name, spread=1e-5)

    return jax.tree.map_with_path(spec, types)


def training_step(
    loss: Callable[..., Any],
    params: Any,
    *batch: Any,
    optimizer: Any = None,
    has_aux: bool = False,
    tolerance: float = SMOOTH_TOLERANCE,
) -> Case:
    """One step of `optimizer`, by default AdamW, on `loss(params, *batch)`. The state is donated."""
    optimizer = optimizer or optax.adamw(1e-4)

    def step(state: Any, *batch: Any) -> Any:
        params, moments = state
        value, gradients = jax.value_and_grad(loss, has_aux=has_aux)(params, *batch)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), moments), value

    moments = optimizer_state(jax.eval_shape(optimizer.init, types_of(params)))
    return call(step, (params, moments), *batch, carries_state=True, tolerance=tolerance)


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), labels).mean()


def classifier_step(model: Any, examples: Input, labels: Input, **options: Any) -> Case:
    """Trains a Flax model to predict the labels."""

    def loss(variables: Any, examples: jax.Array, labels: jax.Array) -> jax.Array:
        return cross_entropy(model.apply(variables, examples), labels)

    return training_step(loss, flax_variables(model, examples), examples, labels, **options)
