"""Hosts: what they have, what is left of it, and whether they live."""
