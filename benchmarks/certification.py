"""How often is a certificate false? By simulation, in the worlds that are worst for it.

python benchmarks/certification.py [--tables 400] [--only WORDS]

It calls only what every release has, so PYTHONPATH can point it at another checkout's src/.
"""

import argparse

import pandas as pd
from support.certificate_worlds import WORLDS, breaks, population

import regime
from regime.parallel import run_jobs

ROWS = (100, 200, 500, 1000, 2000)


def trial(case: tuple[str, int, int]) -> dict[str, object]:
    name, rows, seed = case
    asked, table = WORLDS[name]
    try:
        verdict = regime.select(table(rows, seed), jobs=1, **asked)
    except regime.InputError as error:
        if "no controller can meet" not in str(error):
            raise
        return {"certified": False, "false": False, "false under its caps": False}
    policy, goal = verdict.controller.policy, verdict.controller.goal
    stored = verdict.controller.to_dict().get("certificate", {}).get("caps")
    false = [
        verdict.certified and (not goal or breaks(policy, goal, population(name), caps))
        for caps in (None, stored)
    ]
    return {"certified": verdict.certified, "false": false[0], "false under its caps": false[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=400, help="of each world")
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS, help="taken in turn")
    parser.add_argument("--only", default="", help="the worlds whose names hold this")
    options = parser.parse_args()
    for name in (name for name in WORLDS if options.only in name):
        cases = [
            (name, options.rows[seed % len(options.rows)], seed) for seed in range(options.tables)
        ]
        found = pd.DataFrame(run_jobs(trial, cases, jobs=-1, description=name))
        print(
            f"{name}:",
            ", ".join(f"{key} {share:.1%}" for key, share in found.mean().items()),
            flush=True,
        )


if __name__ == "__main__":
    import certification  # by its name, so that workers can find what they are sent

    certification.main()
