"""The `xpu_kernel` decorator: from a Python call to the kernel primitive."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import jax
from jax import export
from jax.extend import core

from jax_xpu import _jax_internals
from jax_xpu._kernel import kernel_primitive, manual_axes, symbolic_dims
from xpu_compiler.kernel import Options


@overload
def xpu_kernel(fun: Callable[..., Any], /, **settings: Any) -> Callable[..., Any]: ...
@overload
def xpu_kernel(**settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def xpu_kernel(  # type: ignore[misc]  # The overloads leave the keywords to this signature.
    fun: Callable[..., Any] | None = None,
    /,
    *,
    shapes: str | Sequence[Any] | None = None,
    constraints: str | Sequence[str] = (),
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
    options: Options | None = None,
) -> Any:
    """Compiles a JAX function to fused kernels for the XPU device, as one call in the program around it.

    Args:
      fun: a pure function or method of arrays and pytrees of arrays.
      shapes: symbolic shapes such as `("b, n", "n")`, one for each argument that is not static. An entry may be a
        pytree prefix of its argument, or None for a fixed shape. The function is then traced and compiled once for
        all sizes of the symbols.
      constraints: what holds of the symbols, such as `"n >= 2"`. Each call is checked against them.
      static_argnums, static_argnames: arguments that are hashable Python values, as for `jax.jit`.
      options: overrides for the launch shape of the function's kernels.
    """
    if options is not None and not isinstance(options, Options):
        raise TypeError(f"options must be a jax_xpu.Options, but is {options!r}.")
    if constraints and shapes is None:
        raise ValueError("constraints are about the symbols in `shapes`, so give shapes too.")
    decorate = functools.partial(
        _XpuKernel,
        shapes=shapes,
        constraints=(constraints,) if isinstance(constraints, str) else tuple(constraints),
        static_argnums=(static_argnums,) if isinstance(static_argnums, int) else tuple(static_argnums),
        static_argnames=(static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames),
        options=options or Options(),
    )
    return decorate if fun is None else decorate(fun)


@jax.tree_util.register_static
class _Static:
    """An argument that is part of the call's structure. Equal keys share a trace."""

    def __init__(self, value: Any, key: Any, keep_alive: Any = None) -> None:
        self.value = value
        self._key = key
        self._hash = hash(key)
        self._keep_alive = keep_alive

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self._key == other._key


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Receiver:
    """The `self` of a method, when it is a pytree. `shapes` has no entry for it."""

    value: Any


def _wrap_receiver(instance: Any) -> _Static | _Receiver:
    if not jax.tree_util.all_leaves([instance]):
        return _Receiver(instance)
    # The attributes are in the key so that a call sees an assignment to one of them.
    attributes = dict(getattr(instance, "__dict__", {}))
    return _Static(instance, (id(instance), *((name, id(value)) for name, value in attributes.items())), attributes)


def _unwrap(argument: Any) -> Any:
    return argument.value if isinstance(argument, _Static | _Receiver) else argument


class _XpuKernel:
    def __init__(
        self,
        fun: Callable[..., Any],
        shapes: str | Sequence[Any] | None,
        constraints: tuple[str, ...],
        static_argnums: tuple[int, ...],
        static_argnames: tuple[str, ...],
        options: Options,
    ) -> None:
        if not callable(fun):
            raise TypeError(f"xpu_kernel takes a function, but got {fun!r}. Give its settings as keywords.")
        functools.update_wrapper(self, fun, updated=())
        self._fun = fun
        self._name = getattr(fun, "__name__", type(fun).__name__)
        self._signature = inspect.signature(fun)
        self._options = options
        self._static = self._static_positions_and_names(static_argnums, static_argnames)
        self._shapes = shapes
        self._check_shapes()
        self._matcher = None if shapes is None else symbolic_dims.ShapeMatcher(self._name, constraints)

        def stage(*args: Any, **kwargs: Any) -> Any:
            return self._stage(args, kwargs)

        stage.__name__ = stage.__qualname__ = self._name
        # Outside any transformation, `jit` gives a warm call its native dispatch.
        self._jitted = jax.jit(stage, inline=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._static:
            args = tuple(self._wrap_if_static(index, value) for index, value in enumerate(args))
            kwargs = {name: self._wrap_if_static(name, value) for name, value in kwargs.items()}
        return self._jitted(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Callable[..., Any]:
        if instance is None:
            return self

        @functools.wraps(self._fun.__get__(instance, owner))
        def method(*args: Any, **kwargs: Any) -> Any:
            return self(instance if 0 in self._static else _wrap_receiver(instance), *args, **kwargs)

        return method

    def __reduce__(self) -> str:
        """Pickles and copies by name, as a function does."""
        return str(getattr(self, "__qualname__", self._name))

    def _parameter_names(self, *kinds: Any) -> list[str]:
        return [name for name, parameter in self._signature.parameters.items() if parameter.kind in kinds]

    def _static_positions_and_names(self, numbers: tuple[int, ...], names: tuple[str, ...]) -> set[int | str]:
        kind = inspect.Parameter
        positional = self._parameter_names(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD)
        static: set[int | str] = {*numbers, *names}
        for number in numbers:
            if number < 0 or (number >= len(positional) and not self._parameter_names(kind.VAR_POSITIONAL)):
                raise ValueError(f"static_argnums has {number}, but {self._name} has no argument at that position.")
            static.update(positional[number : number + 1])
        for name in names:
            if name not in self._signature.parameters and not self._parameter_names(kind.VAR_KEYWORD):
                raise ValueError(f"static_argnames has {name!r}, but {self._name} has no argument of that name.")
            if name in positional:
                static.add(positional.index(name))
        return static

    def _check_shapes(self) -> None:
        well_formed = all(isinstance(spec, str) for spec in jax.tree.leaves(self._shapes))
        if not well_formed or not isinstance(self._shapes, str | tuple | list | None):
            raise TypeError(f"shapes must have a string for each argument, as in ('b, n', 'n'), but is {self._shapes}.")
        takes_any_number = self._parameter_names(inspect.Parameter.VAR_POSITIONAL)
        count = sum(name not in self._static for name in self._signature.parameters)
        if isinstance(self._shapes, tuple | list) and len(self._shapes) > count and not takes_any_number:
            raise ValueError(
                f"shapes has {len(self._shapes)} entries, but {self._name} has only {count} arguments that are "
                "not static."
            )

    def _wrap_if_static(self, key: int | str, value: Any) -> Any:
        if key not in self._static:
            return value
        try:
            return _Static(value, (type(value), value))
        except TypeError:
            raise ValueError(
                f"The static argument {key!r} of {self._name} must be hashable, but is a {type(value).__name__}."
            ) from None

    def _stage(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self._signature.bind(*args, **kwargs)
        leaves, tree = jax.tree.flatten((call.args, call.kwargs))
        avals = tuple(manual_axes.plain(jax.typeof(leaf)) for leaf in leaves)
        match = symbolic_dims.Match(avals, (), ())
        if self._matcher is not None:
            symbolic = self._matcher.match(self._describe_arguments(call))
            # JAX simplifies on the premise that a symbol is at least 1, so an empty input gets its own trace.
            if all(export.is_symbolic_dim(size) or size > 0 for size in symbolic.sizes):
                match = symbolic
        with manual_axes.set_aside():
            jaxpr, constants, out_tree = _trace(self, tree, match.avals)
        params = {"name": self._name, "options": self._options, "symbols": match.symbols, "sizes": match.sizes}
        return out_tree.unflatten(kernel_primitive.bind(jaxpr, [*constants, *leaves], **params))

    def _describe_arguments(self, call: inspect.BoundArguments) -> list[symbolic_dims.Argument]:
        """One for each leaf of the call, in the order of flattening."""
        names = list(self._signature.parameters)
        values: dict[int | str, Any] = dict(enumerate(call.args)) | dict(sorted(call.kwargs.items()))  # type: ignore[operator]
        slots = [*range(len(call.args)), *names[len(call.args) :]]
        slots = [slot for slot in slots if slot not in self._static]
        slots = [slot for slot in slots if not isinstance(values.get(slot), _Static | _Receiver)]
        entries = [self._shapes] * len(slots) if isinstance(self._shapes, str) else self._shapes or ()
        specs = dict(zip(slots, entries, strict=False))

        arguments = []
        kind = inspect.Parameter
        positional = dict(enumerate(self._parameter_names(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD)))
        for slot, value in values.items():
            name = slot if isinstance(slot, str) else positional.get(slot, f"argument {slot}")
            arguments += self._describe_leaves(name, specs.get(slot), value)
        return arguments

    def _describe_leaves(self, name: str, spec_tree: Any, value: Any) -> list[symbolic_dims.Argument]:
        structure: Any
        specs, structure = jax.tree.flatten(spec_tree, is_leaf=lambda spec: spec is None)
        try:
            subtrees = structure.flatten_up_to(value)
        except ValueError as error:
            raise ValueError(
                f"The entry of `shapes` for {name} in {self._name} is {spec_tree!r}, which is not a prefix of that "
                f"argument's structure, {jax.tree.structure(value)}."
            ) from error
        leaf_specs = [spec for spec, subtree in zip(specs, subtrees, strict=True) for _ in jax.tree.leaves(subtree)]
        return [
            symbolic_dims.Argument(name + jax.tree_util.keystr(path), manual_axes.plain(jax.typeof(leaf)), spec)
            for (path, leaf), spec in zip(jax.tree.leaves_with_path(value), leaf_specs, strict=True)
        ]


@_jax_internals.weakref_lru_cache
def _trace(kernel: _XpuKernel, tree: Any, avals: tuple[Any, ...]) -> tuple[core.ClosedJaxpr, Sequence[Any], Any]:
    """Gives a jaxpr, the values that the function closed over (its first arguments), and its results' structure."""

    def flat(*leaves: Any) -> Any:
        args, kwargs = tree.unflatten(leaves)
        return kernel._fun(*map(_unwrap, args), **{name: _unwrap(value) for name, value in kwargs.items()})

    flat.__name__ = flat.__qualname__ = kernel._name
    jaxpr, shapes = jax.make_jaxpr(flat, return_shape=True)(*avals)
    if effects := _jax_internals.side_effects(jaxpr):
        raise NotImplementedError(
            f"{kernel._name} has side effects ({', '.join(sorted(type(effect).__name__ for effect in effects))}), "
            "which an xpu_kernel cannot hold. Move the print, callback or Ref outside it."
        )
    return _jax_internals.constants_as_arguments(jaxpr), jaxpr.consts, jax.tree.structure(shapes)
