"""Loops, merges and relocalisation."""
