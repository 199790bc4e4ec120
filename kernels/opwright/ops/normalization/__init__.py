"""Normalisations: by given statistics, by a tensor's own, and by norms."""
