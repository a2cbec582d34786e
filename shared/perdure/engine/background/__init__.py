"""Work that no caller waits for: the sweeper, and what finished workflows still owe."""
