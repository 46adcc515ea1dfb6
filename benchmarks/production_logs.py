"""Drawing a study's sample from a large production log. `python benchmarks/production_logs.py [REQUESTS]`."""

import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from support.production_logs import SHAPES, write


def measure(path: str) -> None:
    from regime.importers.sources.reading import read

    start = time.process_time()
    requests = read(Path(path), limit=2000).requests
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    size = Path(path).stat().st_size / 1e6
    print(
        f"{requests:>9,} requests {size:6.0f} MB {seconds:5.1f} s of CPU {memory:4.0f} MB of memory"
    )


if __name__ == "__main__":
    most = int([*sys.argv, "1000000"][1])
    with TemporaryDirectory() as folder:
        for shape in SHAPES:
            for requests in (most // 10, most):
                write(path := Path(folder, "log.jsonl"), shape, requests)
                print(f"{shape.__name__:14}", end="", flush=True)
                code = f"import production_logs; production_logs.measure({str(path)!r})"
                subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
