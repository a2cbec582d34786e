"""The parts of `values.failures`, which stores an exception and rebuilds it."""
