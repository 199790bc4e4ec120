"""The W3C WebNN conformance cases, mapped onto the registry."""
