"""RNN, GRU and LSTM over whole sequences: the products of all inputs at once, and then the steps in turn."""
