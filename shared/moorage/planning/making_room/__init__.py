"""The fewest moves after which something fits. Choosing them is apart from beginning them."""
