"""The sentences that stored files hold, with one module for each file.

A lower layer returns figures and typed caveats. A module here words the caveats, and returns the
whole file. Stages import these modules, so they import no page or chart: an edit to one of those
would otherwise rerun the stages.
"""
