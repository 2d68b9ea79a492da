"""Where a helper process finds its modules."""

import os
import sys

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def import_path() -> list[str]:
    """This process's, but for the user's own folders, where a script may have the name of a module."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    own = {os.path.realpath(""), os.path.dirname(os.path.realpath(script)) if script else ""}
    paths = [os.path.realpath(entry) for entry in sys.path]
    return [*(x for x in paths if x not in own or os.path.isdir(os.path.join(x, "triton"))), _PACKAGE_ROOT]
