"""All that knows Triton's version and internals."""
