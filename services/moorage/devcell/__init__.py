"""Starting a whole cell on one machine. Production imports nothing from here."""
