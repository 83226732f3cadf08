"""What a module remembers in Python from call to call, which a graph would lose."""
