"""`triton_call`."""
