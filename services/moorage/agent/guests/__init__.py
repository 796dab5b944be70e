"""Making guests match their claims: starting, stopping and moving them, and their devices."""
