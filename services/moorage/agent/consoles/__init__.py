"""Users' sessions with the consoles of this host's guests."""
