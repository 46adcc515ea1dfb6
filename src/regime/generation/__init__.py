"""Asks models a study's questions, caches their replies, and turns those into an outcome table."""
