"""Asking the planner for a place, above all for instances that have had one before."""
