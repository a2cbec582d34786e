"""A support agent behind FastAPI. README.md is the tour."""
