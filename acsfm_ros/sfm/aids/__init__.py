"""Given poses and odometry, checked against the images before they are believed."""
