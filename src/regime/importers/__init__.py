"""From evaluation logs to an outcome table."""
