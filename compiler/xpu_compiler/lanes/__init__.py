"""Loops and small matrices as scalar code, of which each lane runs one element of a batch."""
