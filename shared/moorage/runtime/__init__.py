"""A process's life: serving its tables, logs, health, metrics and systemd."""
