"""Why somebody else's output differs. As an attribute, `opwright.explain` is the function in `calls`."""
