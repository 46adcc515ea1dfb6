"""The monitor: checks a gateway's log against what its controller promised.

Start at `watch.py`. For each controller, `terms.py` says what it is held to, `assessment.py` tests
each constraint, and `section.py` works out its part of `document.py`. `caveats.py` finds what the
figures leave out, and `report.notes.monitor` words that and makes the file.
"""
