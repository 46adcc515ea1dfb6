"""What `regime init` makes of a user's file of requests and their models. Start at `proposal.py`."""
