"""Live traffic earns a certified saving: learn a ladder, test it, serve it and watch it. Start at `life.py`."""
