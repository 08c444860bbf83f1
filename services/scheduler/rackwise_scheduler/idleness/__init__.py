"""Finds the jobs whose cards do no work, and does what their pools say."""
