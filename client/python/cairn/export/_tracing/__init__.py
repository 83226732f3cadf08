"""One run of one of PyTorch's tracers, whose graph is not yet known to be right."""
