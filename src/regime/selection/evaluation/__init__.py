"""A stored controller on a new table, and what it must remember of its own table for that."""
