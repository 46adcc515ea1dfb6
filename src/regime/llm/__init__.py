"""Client, cache and server; actions, probes, judge and features."""
