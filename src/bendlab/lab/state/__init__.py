"""The state of one session: its scene, cache, jobs, time budgets and undo history."""
