"""cairn's Python package. `cairn.ops` needs PyTorch, so it is only loaded when imported."""
