"""How ``verify`` reaches the kernels that a script builds ahead of time."""
