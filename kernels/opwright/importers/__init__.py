"""Importers. Each translates a kind of model file to a Graph, and holds no arithmetic."""
