"""Why the planner decided as it did. None of this runs unless someone asks."""
