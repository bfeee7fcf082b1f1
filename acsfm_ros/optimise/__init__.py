"""The adjuster and its factors, the pose graph, and how uncertain a result is."""
