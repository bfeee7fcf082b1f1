"""The SfM of video: tracking, initialisation, mapping, and what can be trusted."""
