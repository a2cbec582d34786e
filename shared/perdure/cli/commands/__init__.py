"""The commands of `perdure`, grouped as its help groups them."""
