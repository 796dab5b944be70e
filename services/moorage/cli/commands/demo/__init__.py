"""moorage demo: stories that are checked as they are told."""
