"""What is stored and how it may change, as values and pure functions. Nothing here does I/O."""
