"""Trials that tests run briefly and benchmarks run at length."""
