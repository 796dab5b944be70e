"""What becomes of the instances on a host that is drained, fenced or under maintenance."""
