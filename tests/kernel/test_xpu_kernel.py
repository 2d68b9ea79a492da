"""`xpu_kernel`: what it takes, and that JAX's transformations give what they give without it."""

import copy
import dataclasses
import functools
import pickle

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_xpu
from jax_xpu import Options, xpu_kernel
from jax_xpu._runtime.device_list import reset_peak_memory
from tests.kernel.helpers import assert_close, count_primitive, mostly_slow, normal, reference

X, W = normal(5, 7), normal(7, 7)
SHAPES = ("b, n", "n, n")


def layer(x, w):
    return jnp.tanh(x @ w) * x


def total(function):
    return lambda *args: jnp.sum(function(*args) ** 2)


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda carry, _: (f(carry, w), None), x, length=3)[0]


def batch_of(array):
    return jnp.stack([array, array * 0.5, -array])


TRANSFORMATIONS = {
    "eager": lambda f: f,
    "jit": lambda f: jax.jit(lambda x, w: f(x + 1, w) * 2),
    "grad": lambda f: jax.grad(total(f), (0, 1)),
    "grad_of_one": lambda f: jax.jit(jax.value_and_grad(total(f), 1)),
    "jvp": lambda f: lambda x, w: jax.jvp(f, (x, w), (x, w)),
    "hessian_product": lambda f: jax.jit(lambda x, w: jax.jvp(lambda x: jax.grad(total(f))(x, w), (x,), (x,))[1]),
    "vmap": lambda f: jax.jit(lambda x, w: jax.vmap(f, (2, None), 1)(jnp.moveaxis(batch_of(x), 0, 2), w)),
    "vmap_twice": lambda f: jax.jit(lambda x, w: jax.vmap(jax.vmap(f, (0, None)), (None, 0))(batch_of(x), batch_of(w))),
    "vmap_of_grad": lambda f: jax.jit(lambda x, w: jax.vmap(jax.grad(total(f), 1), (0, None))(batch_of(x), w)),
    "grad_of_vmap": lambda f: jax.jit(jax.grad(total(lambda x, w: jax.vmap(f, (0, None))(batch_of(x), w)), 1)),
    "grad_of_scan": lambda f: jax.jit(jax.grad(total(scanned(f)), (0, 1))),
    "grad_of_remat": lambda f: jax.jit(jax.grad(total(jax.remat(f)), (0, 1))),
    "grad_of_cond": lambda f: jax.jit(jax.grad(total(lambda x, w: jax.lax.cond(w[0, 0] < 9, f, lambda x, _: x, x, w)))),
}
# The outer platform changes only how the finished call runs, so one sweep through the FFI handler is enough.
KERNELS = {"fixed": xpu_kernel(layer), "polymorphic": xpu_kernel(layer, shapes=SHAPES)}


@pytest.mark.parametrize(
    ("kind", "platform", "name"),
    mostly_slow(
        [
            (*door, name)
            for door in [("fixed", "xpu"), ("polymorphic", "xpu"), ("polymorphic", "cpu")]
            for name in TRANSFORMATIONS
        ],
        quick=[
            ("fixed", "xpu", "grad"),
            *(
                ("polymorphic", "xpu", name)
                for name in ("eager", "grad", "jvp", "vmap", "grad_of_scan", "grad_of_remat")
            ),
            *(("polymorphic", "cpu", name) for name in ("eager", "jit", "grad")),
        ],
    ),
    indirect=["platform"],
)
def test_transformation(name, kind, platform):
    transform = TRANSFORMATIONS[name]
    assert_close(transform(KERNELS[kind])(X, W), reference(transform(layer), X, W), 2e-4)


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize("name", ["grad", "grad_of_one", "jvp", "vmap_of_grad", "grad_of_scan", "grad_of_remat"])
def test_derivatives_are_kernels_with_no_extra_matmul(name, kind):
    def staged(f):
        jaxpr = jax.make_jaxpr(TRANSFORMATIONS[name](f))(X, W).jaxpr
        return jax.interpreters.partial_eval.dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))[0]

    assert count_primitive(staged(KERNELS[kind]), "dot_general") == count_primitive(staged(layer), "dot_general")
    outer_module = jax.jit(TRANSFORMATIONS[name](KERNELS[kind])).lower(X, W).as_text()
    assert "stablehlo.dot_general" not in outer_module


@pytest.mark.parametrize("kind", KERNELS)
def test_remat_policy_sees_inside(kind):
    def matmuls(f):
        saved = jax.remat(f, policy=jax.checkpoint_policies.dots_saveable)
        return count_primitive(jax.make_jaxpr(jax.grad(total(saved), (0, 1)))(X, W), "dot_general")

    assert matmuls(KERNELS[kind]) == matmuls(layer) == 3


@pytest.mark.parametrize("kind", KERNELS)
def test_is_one_custom_call(kind, platform):
    text = jax.jit(KERNELS[kind]).lower(X, W).as_text()
    assert text.count("stablehlo.custom_call") == text.count("@jax_xpu.kernel") == 1
    assert "stablehlo.tanh" not in text


def test_pytrees_keywords_and_static_arguments(platform):
    def f(tree, mode, *, bias=None, power=2):
        value = tree["x"] ** power if mode == "power" else -tree["x"]
        return {"value": value + bias, "same": tree["rest"], "nothing": None}

    kernel = xpu_kernel(f, static_argnums=1, static_argnames="power")
    tree = {"x": X, "rest": (np.arange(3, dtype=np.int32), W)}
    expected = {"value": X**3 + 1, "same": tree["rest"], "nothing": None}
    assert_close(kernel(tree, "power", bias=1.0, power=3), expected)
    assert_close(kernel(tree, mode="negate", bias=1.0)["value"], 1 - X)


def test_closed_over_constants_are_operands_and_not_payload(platform):
    table = jnp.asarray(normal(300, 7))
    kernel = xpu_kernel(lambda x: x @ table.T, shapes="b, 7")
    assert_close(kernel(X), X @ np.asarray(table).T)
    (call,) = (line for line in jax.jit(kernel).lower(X).as_text().splitlines() if "@jax_xpu.kernel" in line)
    assert len(call) < table.nbytes


def test_closed_over_tracers_are_differentiated(platform):
    def loss(decorate, w):
        return jnp.sum(decorate(lambda x: layer(x, w))(X))

    expected = reference(jax.grad(functools.partial(loss, lambda f: f)), W)
    assert_close(jax.grad(functools.partial(loss, xpu_kernel(shapes="b, 7")))(W), expected, 1e-4)


@dataclasses.dataclass
class Scaler:
    scale: object

    @xpu_kernel(shapes=("b, n",))
    def apply(self, x):
        return x * self.scale


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class TreeScaler(Scaler):
    pass


def test_method_sees_a_new_attribute(on_xpu):
    scaler = Scaler(2.0)
    assert_close(scaler.apply(X), X * 2)
    scaler.scale = 3.0
    assert_close(scaler.apply(X), X * 3)


def test_method_of_a_pytree_is_differentiable_in_self(on_xpu):
    gradient = jax.grad(lambda scaler: scaler.apply(X).sum())(TreeScaler(jnp.float32(2)))
    assert_close(gradient.scale, X.sum())


@pytest.mark.parametrize("shapes", [None, "b, n"])
def test_custom_vjp_inside_and_outside(shapes, platform):
    def with_rule(decorate):
        doubled = jax.custom_vjp(decorate(jnp.sin))
        doubled.defvjp(lambda x: (doubled(x), x), lambda x, g: (decorate(jnp.multiply)(2 * x, g),))
        return doubled

    decorate = xpu_kernel(shapes=shapes)
    assert_close(jax.grad(lambda x: with_rule(decorate)(x).sum())(X), 2 * X)
    assert_close(jax.grad(lambda x: decorate(with_rule(lambda f: f))(x).sum())(X), 2 * X)


@pytest.mark.parametrize("outer", [pytest.param(None, marks=pytest.mark.slow), ("rows, k", "k, k")])
@pytest.mark.parametrize("inner", mostly_slow(KERNELS, quick=["polymorphic"]))
def test_nesting(outer, inner, platform):
    def twice(f):
        return lambda x, w: f(jnp.concatenate([x, x]), w) + x.shape[0]

    actual = jax.value_and_grad(total(xpu_kernel(twice(KERNELS[inner]), shapes=outer)))(X, W)
    assert_close(actual, reference(jax.value_and_grad(total(twice(layer))), X, W), 2e-4)


@pytest.mark.slow
def test_integer_arguments_keys_and_unused_results(platform):
    def f(x, index, key):
        return x[index] * jax.random.uniform(key, x.shape[1:]), index + 1, jax.random.fold_in(key, 1)

    def run(f):
        def loss(x):
            value, index, key = f(x, np.int32(2), jax.random.key(0))
            return value.sum(), (index, jax.random.key_data(key))

        return jax.jit(jax.grad(loss, has_aux=True))

    assert_close(run(xpu_kernel(f))(X), reference(run(f), X))


@pytest.mark.parametrize("shapes", [None, "n"])
def test_collective_over_a_vmap_axis(shapes, on_xpu):
    kernel = xpu_kernel(lambda x: x - jax.lax.pmean(x, "batch"), shapes=shapes)
    assert_close(jax.vmap(kernel, axis_name="batch")(X), X - X.mean(0))


def test_runs_with_jit_disabled(on_xpu):
    with jax.disable_jit():
        assert_close(KERNELS["polymorphic"](X, W), np.tanh(X @ W) * X)


@pytest.mark.parametrize("kind", KERNELS)
def test_inside_a_symbolic_export(kind, platform):
    def model(f):
        return jax.jit(jax.grad(lambda x, w: total(f)(x[1:], w) * x.shape[0]))

    specs = export.symbolic_args_specs((X, W), ("rows, k", "k, k"), constraints=["rows >= 2"])
    exported = export.deserialize(export.export(model(KERNELS[kind]), platforms=[platform])(*specs).serialize())
    for x, w in [(X, W), (normal(2, 3), normal(3, 3))]:
        assert_close(exported.call(x, w), reference(model(layer), x, w), 2e-4)


def test_closes_over_a_symbolic_size(platform):
    def model(x, y):
        return xpu_kernel(lambda y: y * x.shape[0])(y)

    exported = export.export(jax.jit(model), platforms=[platform])(*export.symbolic_args_specs((X, W), ("b, _", None)))
    assert_close(exported.call(X, W), W * 5)


def test_on_platform_cpu_the_device_works_in_xlas_own_memory():
    kernel, x = xpu_kernel(layer, shapes=SHAPES), jax.device_put(normal(1 << 14, 7), jax.devices("cpu")[0])
    w, device = jnp.asarray(W), jax.devices("xpu")[0]
    kernel(x, w).block_until_ready()
    reset_peak_memory(device)
    before = device.memory_stats()["peak_bytes_in_use"]
    assert_close(kernel(x, w), np.tanh(np.asarray(x) @ W) * np.asarray(x))
    assert device.memory_stats()["peak_bytes_in_use"] - before < x.nbytes


def test_a_donated_argument_is_reused(on_xpu):
    x = jnp.asarray(X) + 0
    address = x.unsafe_buffer_pointer()
    result = jax.jit(xpu_kernel(jnp.sin, shapes="b, n"), donate_argnums=0)(x)
    assert_close(result, np.sin(X))
    assert result.unsafe_buffer_pointer() == address


def test_a_fixed_kernel_fuses_with_its_neighbours():
    exported = export.export(jax.jit(lambda x: xpu_kernel(jnp.tanh)(x + 1) * 2), platforms=["xpu"])(X)
    assert len(jax_xpu.compile(exported, target="bmg").kernels) == 1


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "float8_e4m3fn", "complex64"])
def test_element_types_pass_in_and_out(dtype, platform):
    x = (X * 4).astype(jnp.dtype(dtype))
    np.testing.assert_array_equal(xpu_kernel(jnp.transpose, shapes="b, n")(x), x.T, strict=True)


def test_names_from_the_users_code_reach_no_kernel_source(on_xpu):
    source = "def function(x):\n    with jax.named_scope(NAME):\n        return x * 3"
    namespace = {"jax": jax, "NAME": (name := 'marker"""\nraise SystemExit # {0} \\ é')}
    exec(compile(source, name, "exec"), namespace)
    namespace["function"].__name__ = name
    executable = jax_xpu.compile(export.export(jax.jit(xpu_kernel(namespace["function"], shapes="b, n")))(X))
    assert_close(executable(X), X * 3)
    assert ["marker" in kernel.source for kernel in executable.kernels] == [False]


def test_keeps_the_name_and_can_be_pickled():
    assert Scaler.apply.__name__ == "apply"
    assert pickle.loads(pickle.dumps(Scaler.apply)) is copy.deepcopy(Scaler.apply) is Scaler.apply


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: xpu_kernel("b, n"), TypeError, "Give its settings as keywords"),
        (lambda: xpu_kernel(layer, options={"num_warps": 4}), TypeError, "must be a jax_xpu.Options"),
        (lambda: xpu_kernel(layer, static_argnames="eps"), ValueError, "no argument of that name"),
        (lambda: xpu_kernel(layer, static_argnums=2), ValueError, "no argument at that position"),
        (lambda: xpu_kernel(layer, static_argnums=1)(X, [1]), ValueError, "must be hashable"),
        (lambda: xpu_kernel(lambda x: jax.debug.print("{}", x))(X), NotImplementedError, "side effects"),
        (lambda: Options(num_warps=3), ValueError, "num_warps must be a power of two"),
        (lambda: Options(threads_per_warp="16"), ValueError, "threads_per_warp must be a power of two"),
        (lambda: Options(num_stages=0), ValueError, "num_stages must be an integer of 1 or more"),
        (lambda: Options(grf_mode="huge"), ValueError, "one of default, small, large, auto"),
        (lambda: export.export(jax.jit(KERNELS["fixed"]), platforms=["tpu"])(X, W), NotImplementedError, "for 'tpu'"),
    ],
)
def test_misuse(make, error, message):
    with pytest.raises(error, match=message):
        make()
