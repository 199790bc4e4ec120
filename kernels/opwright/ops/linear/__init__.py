"""Matrix products, and what every sum of products shares with them."""
