"""What an operator is, and the helpers with which operators fill in its hooks."""
