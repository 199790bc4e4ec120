"""Max, average and L2 pooling over two or three spatial axes."""
