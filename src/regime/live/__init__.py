"""Reads what a gateway's log says: its samples, their grades and outcomes, and the ledger.

The monitor and the pilot both build on this. A *mark* is a short digest of an answer, so equal
answers have the same one. An answer's *key* is its request's id and its mark.
"""
