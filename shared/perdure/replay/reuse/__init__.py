"""Decides which of the steps that a rewind has kept a call gets."""
