"""The pilot of a route whose promise is for whole tasks. Start at `look.py`; `trial.py` decides."""
