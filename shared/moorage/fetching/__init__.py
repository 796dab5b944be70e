"""Reading an image from its path or URL."""
