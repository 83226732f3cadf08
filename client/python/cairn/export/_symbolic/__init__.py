"""Lets ordinary Python run on sizes that stay symbolic, where PyTorch alone would fix them."""
