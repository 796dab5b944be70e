"""Cells that are not real: fleet files, `plan` and `simulate`, and simulated machines."""
