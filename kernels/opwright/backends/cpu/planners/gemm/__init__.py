"""Plans one matrix product: the problem, its block sizes, its packed weights, and the step that runs it."""
