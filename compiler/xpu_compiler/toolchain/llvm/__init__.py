"""Edits and additions to a kernel's LLVM text."""
