"""The start and the end of a workflow's life, and the events that reach it in between."""
