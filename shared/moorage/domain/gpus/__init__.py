"""Cards, their profiles, and what they hold."""
