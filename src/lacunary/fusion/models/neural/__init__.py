"""The neural networks. Only this package, and the training of its networks, needs PyTorch."""
