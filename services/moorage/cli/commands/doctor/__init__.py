"""moorage doctor: what is wrong with a cell or a host, and the cure. It changes nothing."""
