"""The SfM of photos in any order."""
