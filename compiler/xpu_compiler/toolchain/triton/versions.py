"""The versions of Triton that need remedies of their own."""

import triton

IS_3_3 = triton.__version__.startswith("3.3.")
IS_EARLY_3_7 = triton.__version__.startswith(("3.7.0", "3.7.1"))
