"""Who waits, whose turn it is, and the room that is reserved for them."""
