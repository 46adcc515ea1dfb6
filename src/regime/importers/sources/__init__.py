"""The files that a team already has, as questions: production logs, training sets and tables."""
