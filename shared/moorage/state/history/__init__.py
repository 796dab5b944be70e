"""A cell at a point of its past, and what each record concerns."""
