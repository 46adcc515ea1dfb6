"""The kinds of study: a module for each benchmark, and for a user's questions, table or log."""
