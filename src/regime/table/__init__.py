"""The outcome table: its column names, reading, schemas and loss."""
