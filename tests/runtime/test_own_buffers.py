"""Every result has memory of its own, as on XLA: a kernel or a DLPack consumer may write to one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_array_equal

import jax_xpu

X = np.arange(8, dtype=np.float32)
CONSTANT = X[::-1].copy()


def twice(x):
    y = x + 1
    return y, y, y.reshape(2, 4)


FUNCTIONS = {
    "copy": jnp.copy,
    "argument twice": lambda x: (jnp.copy(x), jnp.copy(x)),
    "reshape": lambda x: x.reshape(1, 2, 4),
    "result twice": twice,
    "constant": lambda x: (jnp.copy(CONSTANT), x + 1),
    "barrier": lax.optimization_barrier,
    "branch": lambda x: lax.cond(x[0] > 0, lambda: x + 1, lambda: x),
    "no trips": lambda x: lax.while_loop(lambda y: y[0] > 0, lambda y: y + 1, x),
    "kernel": jax_xpu.xpu_kernel(lambda x: (x, x, x.reshape(2, 4)), shapes=None),
    "polymorphic kernel": jax_xpu.xpu_kernel(lambda x: x[None], shapes="n"),
}


def assert_apart(*arrays):
    addresses = [array.unsafe_buffer_pointer() for array in jax.tree.leaves(arrays)]
    assert len(set(addresses)) == len(addresses)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_of_jit(device, name):
    function, x = jax.jit(FUNCTIONS[name]), jax.device_put(X, device)
    first, second = function(x), function(x)
    assert_apart(x, first, second)
    jax.tree.map(assert_array_equal, second, FUNCTIONS[name](jnp.asarray(X)))


def test_copies_outside_jit(device):
    x = jax.device_put(X, device)
    copies = [jnp.copy(x), x.copy(), jnp.array(x), x.reshape(2, 4), jax.device_put(x, device, may_alias=False)]
    copies += [jax.device_put(x, may_alias=False), jax_xpu.from_dlpack(x, device)]
    assert_apart(x, copies)
    for copy in copies:
        assert_array_equal(np.ravel(copy), X)
    assert jax.device_put(x, device, may_alias=True).unsafe_buffer_pointer() == x.unsafe_buffer_pointer()


def test_results_of_a_compiled_module_and_of_a_graph(device):
    x = jax.device_put(X, device)
    module = jax_xpu.compile(jax.export.export(jax.jit(lambda x: (x, *twice(x))), platforms=["xpu"])(X))
    graph = jax_xpu.Graph(device)
    given = graph.input(x.shape, x.dtype)
    assert_apart(x, module(x), graph.finalize(given, given, graph.add_copy(given))(x))


@pytest.mark.parametrize("function", [jnp.copy, lambda x: x.reshape(2, 4), lambda x: x.at[3].set(0), twice])
def test_a_donated_argument_becomes_the_first_result(device, function):
    x = jax.device_put(X, device)
    address = x.unsafe_buffer_pointer()
    results = jax.tree.leaves(jax.jit(function, donate_argnums=0)(x))
    assert results[0].unsafe_buffer_pointer() == address
    assert_apart(results)
