"""Stored JSON files as typed documents, with the fields that a report shows.

The models that write these files know only today's format. These read every released one: a field
that an earlier release did not write has a default, and a field that no report shows is ignored.
"""
