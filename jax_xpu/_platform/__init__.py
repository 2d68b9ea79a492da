"""Platform `xpu` as JAX sees it: registration, compile hooks and lowering rules."""
