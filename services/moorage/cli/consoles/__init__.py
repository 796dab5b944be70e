"""This machine's ends of a console: the terminal, and a port for VNC viewers."""
