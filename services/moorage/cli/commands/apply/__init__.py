"""moorage apply: from a file and what the cell has, to the changes between them."""
