"""The five nodes, and what they own."""
