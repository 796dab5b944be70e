"""The agent's talk with the supervisors: what it reports, what it fetches, and what it answers."""
