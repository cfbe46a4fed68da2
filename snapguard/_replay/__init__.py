"""Answering a program's calls from an earlier run's journal."""
