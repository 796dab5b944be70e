"""A simulated machine behind the agent's ports, as strict as a real one."""
