"""Takes a journal back to an earlier point: the mechanism under resume, restart and fork."""
