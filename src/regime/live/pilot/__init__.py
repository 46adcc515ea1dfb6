"""The pilot: learns a cheaper controller from a gateway's log, tests it, serves it and watches it.

Start at `look.py`, which is one pass over a route, and `life.py`, which is what the pilot decides.
Their words:

- A *ladder* is a list of controllers, learned together and then frozen. Each is a *rung*, and is
  bolder than the one before. A *trial* tests them on new samples.
- To *take* a sample is to count it, once it has its grades. A *receipt* says what it was used for,
  so that it can be counted again if they change.
- An *era* ends whenever the samples drawn so far can tell the pilot nothing more.
- A sample is *void* if the gateway could not run it. It then counts as the worst case.
- An alarm *hears* each sample or request, and *rings* once they show a limit to be broken.
- A sample is *drawn* when a gateway picks its request at random. A conversation's *opening* is its
  first request, and a *scope* is how many of its turns are tested, within how many seconds.
- To *gather* is to collect samples to learn from. The *contenders* are the models tried on them.
- A *change* is an answer's grade less the baseline's. A *bill share* is a cost as a share of the
  baseline's.
- A *mix* draws at random between *branches*, which are policies with no random draw.
- Where people's labels must certify, every rung mixes one *candidate* policy with the baseline.
- A route's *life* is all its looks since its memory began. `asked` is its `pilot:` settings.
"""
