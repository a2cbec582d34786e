"""Resume, restart and fork. Whatever refuses does so before anything has changed."""
