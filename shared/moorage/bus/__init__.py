"""The NATS connection, and typed requests and replies."""
