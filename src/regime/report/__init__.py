"""Sentences, charts and pages. They take typed documents, and never read a table or call a model.

To follow one report, start at `page.py`. `decision.py` words its opening, and `documents/` reads
the stored files that it is made from.
"""
