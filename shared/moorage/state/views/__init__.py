"""A cell's state as users see it."""
