"""Moves between hosts: those that are asked for, and those that make room."""
