"""Do the audit's intervals cover the truth, and how many plain labels are they worth?

python benchmarks/audit_coverage.py [FOLDER of LLMBar's judges_*.csv]
"""

import sys
from pathlib import Path

from support.audit_world import hide_real_labels, simulate

if __name__ == "__main__":
    print(simulate(2000).round(3).to_string())
    if len(sys.argv) > 1:
        real = hide_real_labels(Path(sys.argv[1]), 1000)
        print(real.groupby(["data", "labels"])["covered"].agg(["count", "min", "mean"]).round(3))
