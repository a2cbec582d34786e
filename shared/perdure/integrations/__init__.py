"""Adapters for outside libraries. Each needs its extra, and nothing else imports it."""
