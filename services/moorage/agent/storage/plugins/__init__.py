"""Pools whose volumes an external program makes."""
