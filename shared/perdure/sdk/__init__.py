"""What users define and are handed: the app, events, the running step, and the views of a run."""
