"""The source of a `@cairn.function`, as it counts in its jobs' ids and travels to workers."""
