"""How test cases are drawn. A family with edge cases of its own has a recipe; the rest vary their example."""
