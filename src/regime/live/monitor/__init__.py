"""The monitor: checks a gateway's log against what its controller promised.

Start at `watch.py`. For each controller, `terms.py` says what it is held to, `assessment.py` tests
each constraint, and `section.py` writes the result as a part of `document.py`.
"""
