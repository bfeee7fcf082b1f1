"""Inputs and harnesses that the tests and the benchmarks share. It is not installed."""
