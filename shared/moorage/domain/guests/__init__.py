"""Instances and their claims, from the request to the last move."""
