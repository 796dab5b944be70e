"""Fitting vGPUs on one host's cards, and what the rest of the cards is good for."""
