"""A video's map: its storage, its covisibility and its adjustment."""
