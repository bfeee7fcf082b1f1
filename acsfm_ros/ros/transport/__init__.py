"""How records travel between the nodes, and images to them."""
