"""The volume placer's rules. They do no I/O, and read no clock or random source."""
