"""`jax_xpu.compile`: modules that are compiled without `jit`."""
