"""The dashboard's page, and the private routes that feed it."""
