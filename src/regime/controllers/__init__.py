"""The lattice: fixed, partition, instance-level and gated controllers, and their stored form."""
