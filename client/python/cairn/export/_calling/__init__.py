"""A module's inputs at any size, and running a module or a captured program on them."""
