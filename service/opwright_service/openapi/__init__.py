"""The OpenAPI document, written from the registry."""
