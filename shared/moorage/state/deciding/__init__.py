"""What the rows of a service's tables are, and how one of them becomes a decision."""
