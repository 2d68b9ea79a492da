"""Kernels for lane programs. Both families take the same form."""
