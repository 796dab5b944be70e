"""Cells that are not real: fleet files, offline plans, and simulated machines."""
