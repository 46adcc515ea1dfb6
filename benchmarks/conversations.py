"""The pilot on simulated chats: whether it states the true bill, and whether it keeps its goal.

python benchmarks/conversations.py bill [--rounds 8] [--chats 300]
python benchmarks/conversations.py lives [--lives 1000] [--turn-by-turn]
"""

import argparse
import asyncio
import logging

from support.chat_bills import CHATS, bills
from support.long_conversations import LIVES, MAX_DROP, losses_served


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["bill", "lives"])
    parser.add_argument("--rounds", type=int, default=8, help="each ends with a look")
    parser.add_argument("--chats", type=int, default=300, help="in each round")
    parser.add_argument("--lives", type=int, default=1000)
    parser.add_argument("--conversations", type=int, default=3000, help="sampled in each life")
    parser.add_argument("--turn-by-turn", action="store_true", help="as a control, which fails")
    parser.add_argument("--only", default="", help="the cases whose name has these words")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    for name, chats in CHATS.items():
        if options.what == "bill" and options.only in name:
            result = asyncio.run(bills(chats, options.rounds, options.chats))
            print(
                f"{name}: net saving {result.stated_saving:.1%} stated, {result.true_saving:.1%} true; "
                f"loss {result.loss:.1%}; {result.status.requests:,} requests; "
                f"{result.status.stage}, at a bill of {result.status.bill_share:.0%}",
                flush=True,
            )
    for name, world in LIVES.items():
        if options.what == "lives" and options.only in name:
            lives = [
                losses_served(world, seed, options.conversations, turn_by_turn=options.turn_by_turn)
                for seed in range(options.lives)
            ]
            broken = sum(max(losses, default=0) > MAX_DROP for losses in lives)
            served = sum(map(bool, lives))
            print(
                f"{name}: {broken} of {len(lives)} lives broke the goal; {served} served",
                flush=True,
            )


if __name__ == "__main__":
    main()
