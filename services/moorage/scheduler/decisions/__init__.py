"""The scheduler's rules. They do no I/O, and read no clock or random source."""
