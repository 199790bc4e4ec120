"""Graphs of operators: their form, the passes that speed them up, and the models that run them."""
