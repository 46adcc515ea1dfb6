"""What the tests share: mock servers, scratch projects, and simulated worlds whose truth is known.

A test imports these as `support.NAME`, and never imports another test or a benchmark. The
benchmarks run the same worlds at full size, and reach them through `benchmarks/support.py`.
"""
