"""Devices, and loading and running programs on them."""
