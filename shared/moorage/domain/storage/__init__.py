"""Volumes, images and snapshots, and the formats of their files."""
