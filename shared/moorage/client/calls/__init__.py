"""The methods of `Client`, by noun."""
