"""Runs steps: claims one within its pool's limits, calls its code, and records the outcome."""
