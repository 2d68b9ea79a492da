import sys

from jax_xpu._tools.cli import main

sys.exit(main())
