"""The operators of transformers: attention and rotary embedding."""
