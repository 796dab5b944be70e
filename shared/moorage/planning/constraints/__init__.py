"""What a constraint on a host's attributes means."""
