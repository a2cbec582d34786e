"""Work that no caller waits for: the sweeper, schedules, and what finished workflows still owe."""
