"""Carries out the protocol: reads rows, asks the model what they become, and writes the result.

Each part uses only those after it: background, worker, recovery, turn, rewind, lifecycle.
"""
