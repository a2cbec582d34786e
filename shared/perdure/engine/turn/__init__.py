"""A turn gives workflow code its new outcomes, and commits the calls that it makes next."""
