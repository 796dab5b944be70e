"""Images: which files may be one, holding them to their pins, and the pools' copies."""
