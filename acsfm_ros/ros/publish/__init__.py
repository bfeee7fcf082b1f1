"""The topics and transforms that other programs use."""
