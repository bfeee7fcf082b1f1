"""What is given out of a map: how uncertain it is, which parts can be trusted, and their models."""
