"""A deployment as seen from outside: starts, handles, and every operation as a method."""
