"""Times layers that users' own networks have, on the CPU back end and in PyTorch. It needs `benches/requirements.txt`.

It fails if Sandlot is slower at any of them.
"""

import argparse
import os
import sys
from statistics import median

from common import BENCHES, ROOT, measure, print_header, print_row

WORKS = {
    "attention": "A gradient step of two transformer blocks, 64 wide, over 16 entities; 256 rows",
    "resnet": "A gradient step of IMPALA's ResNet on 64 x 64 images; 128 rows",
    "embedding": "A gradient step of a table of 100,000 x 32; 256 rows",
    "product": "A product of two unbatched 64 x 64 matrices",
    "orthogonal": "Making a 2,048 x 2,048 weight orthogonal",
}
CARGO = ["cargo", "run", "--quiet", "--release", "--package", "sandlot-tensor", "--example", "layers", "--"]


def main() -> None:
    """Prints a row for each work. Each round runs both sides once."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", default=str(os.cpu_count()))
    parser.add_argument("--program", help="a build of layers.rs, in place of the one that cargo makes")
    args = parser.parse_args()
    os.chdir(ROOT)
    own = [args.program] if args.program else CARGO
    names, peer = [args.only] if args.only else list(WORKS), [sys.executable, str(BENCHES / "peers/layers.py")]
    rounds, met = [], True
    for _ in range(args.rounds):
        seconds = {name: measure([*own, name, args.threads])[0]["seconds"] for name in names}
        rounds.append((seconds, measure([*peer, args.threads, *names])[0]))
    print_header("Work", "Sandlot, ms", "PyTorch, ms", "Ratio", "Range")
    for name in names:
        pairs = [(ours[name], theirs[name]) for ours, theirs in rounds]
        ratios = [theirs / ours for ours, theirs in pairs]
        times = [f"{1000 * median(side):,.4g}" for side in zip(*pairs, strict=True)]
        print_row([WORKS[name], *times, f"{median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"])
        met &= median(ratios) >= 1
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
