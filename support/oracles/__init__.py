"""Other engines, as sources of right answers."""
