"""Compares a contender with a baseline."""
