"""`xpu_kernel`."""
