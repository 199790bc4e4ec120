"""Attention with an online softmax: the keys go by in blocks, and only one block's scores exist at a time.

`tiles` serves many queries at once, and `rows` a few. Both keep, for each query, the highest score so far, the sum of
the exponentials measured from it, and the sum of the values weighted by those. A higher score rescales both sums.
"""
