"""Schedules, a folder for each family. Importing one registers its schedules."""

from xpu_compiler.schedules import cpu, gpu, plain  # noqa: F401
