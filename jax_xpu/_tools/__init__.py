"""The `jax-xpu` command, and the ways to see what the compiler did."""
