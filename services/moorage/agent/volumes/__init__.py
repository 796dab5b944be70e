"""Making volumes match what is wanted of them, on any `Storage`."""
