"""The pilot of a route whose promise is for whole tasks.

Start at `look.py`, which calls the rest in this order:

- `opening` and `store` open what the pilot remembers, and read the log into it.
- `auditing` checks the outcomes against people's labels, and `edits` notices a changed gateway file.
- `outcomes` says how each task stands.
- `deciding` plans each segment's shares, by the evidence in `trial`, and listens to the `alarms`.
- `oversight` renews the lease and sets the stage.
- `ordering` makes the gateways' orders, and `reporting` the status.
"""
