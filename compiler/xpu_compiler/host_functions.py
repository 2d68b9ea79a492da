"""The host functions that a module may ask for, each with the custom call `TARGET_PREFIX + name`."""

TARGET_PREFIX = "jax_xpu_host_"
CALLBACK = "callback"
RANDOM_SEED = "random_seed"
FACTORISATIONS = ("eig", "eigh", "geqp3", "hessenberg", "schur", "spsolve", "svd", "tridiagonal")  # JAX's primitives

CHECK_REPORT = "check_report"  # follows a user's kernel that has assertions; no module asks for it
