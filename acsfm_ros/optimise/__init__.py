"""Bundle adjustment, and how uncertain its result is."""
