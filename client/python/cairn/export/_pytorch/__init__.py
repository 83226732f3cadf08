"""What export needs of PyTorch's insides, and what it replaces there during a capture."""
