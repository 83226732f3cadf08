"""Loads and calls a user's module or step, for both `cairn.export` and `cairn._live`."""
