"""The four control services, put together."""
