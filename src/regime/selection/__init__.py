"""From a table to a controller: split the rows, search, propose, certify, and write the verdict.

Start at choice.py. The steps, in order:

1. request.py and promises.py check what is asked, and split.py holds some rows out.
2. search.py finds candidates (candidates.py), and crossfit.py measures them out of fold.
3. By weights, picking.py proposes one. Under a goal, ladder.py proposes many, in order.
4. `regime.certification` tests them on the held-out rows.
5. verdict.py writes the result down, and curves.py the figures for its charts.
"""
