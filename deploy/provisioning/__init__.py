"""What deploy/start and deploy/join do. They run before anything is installed, on Python alone."""
