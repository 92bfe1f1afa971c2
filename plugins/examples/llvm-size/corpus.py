"""Generates small C functions, and compiles each to LLVM IR that no pass has touched."""

import argparse
import random
import shutil
import subprocess
import sys
from pathlib import Path

VARIABLES = ["a", "b", "c", "x", "y"]
OPERATORS = ["+", "+", "-", "*", "&", "|", "^"]
# -Oz marks each function as one to keep small. The passes are the server's business.
FLAGS = ["--target=x86_64-linux-gnu", "-Oz", "-Xclang", "-disable-llvm-passes", "-w", "-S", "-emit-llvm"]


class Author:
    """Writes one function. Each has its own leanings, so that different passes pay."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.kinds = [self.assign, self.store, self.call, self.branch, self.loop, self.switch]
        self.leanings = [1.0] + [self.rng.choice([0.0, 0.2, 1.0]) for _ in self.kinds[1:]]
        self.earlier: list[str] = []

    def expression(self, depth: int = 2) -> str:
        rng = self.rng
        if depth == 0 or rng.random() < 0.2:
            return rng.choice([*VARIABLES, str(rng.randrange(9)), f"p[{rng.randrange(3)}]"])
        if self.earlier and rng.random() < 0.25:
            return rng.choice(self.earlier)
        self.earlier.append(f"({self.expression(depth - 1)} {rng.choice(OPERATORS)} {self.expression(depth - 1)})")
        return self.earlier[-1]

    def block(self, depth: int, most: int = 3) -> str:
        kinds = len(self.kinds) if depth < 2 else 3
        chosen = self.rng.choices(self.kinds[:kinds], self.leanings[:kinds], k=self.rng.randint(most // 2, most))
        return "{\n" + "\n".join(kind(depth + 1) for kind in chosen) + "\n}"

    def assign(self, depth: int) -> str:
        return f"{self.rng.choice(VARIABLES)} = {self.expression()};"

    def store(self, depth: int) -> str:
        return f"p[{self.rng.randrange(3)}] = {self.expression()};"

    def call(self, depth: int) -> str:
        return f"emit({self.expression(1)});"

    def branch(self, depth: int) -> str:
        otherwise = f" else {self.block(depth)}" if self.rng.random() < 0.5 else ""
        return f"if ({self.expression(1)} < {self.expression(0)}) {self.block(depth)}{otherwise}"

    def loop(self, depth: int) -> str:
        return f"for (unsigned i = 0; i < {self.rng.choice(['n', 'n', '2', '4'])}; i++) {{ x += p[i]; {self.block(depth)} }}"

    def switch(self, depth: int) -> str:
        cases = "\n".join(f"case {value}: {self.block(depth + 1, 2)} break;" for value in range(3))
        return f"switch ({self.expression(0)} & 3) {{\n{cases}\n}}"

    def function(self) -> str:
        start = "unsigned f(unsigned a, unsigned b, unsigned c, unsigned n, unsigned *p) {\nunsigned x = 0, y = 1;"
        return f"void emit(unsigned);\n{start}\n{self.block(0, 6)}\nreturn x + y + {self.expression()};\n}}\n"


def main() -> None:
    """Also compiles any C files of your own that are in the folder."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path(__file__).parent / "corpus")
    parser.add_argument("--functions", type=int, default=160)
    args = parser.parse_args()
    clang = shutil.which("clang-19") or shutil.which("clang") or sys.exit("clang is not installed")
    args.folder.mkdir(parents=True, exist_ok=True)
    for number in range(args.functions):
        (args.folder / f"f{number:03}.c").write_text(Author(number).function())
    subprocess.run([clang, *FLAGS, *sorted(path.name for path in args.folder.glob("*.c"))], cwd=args.folder, check=True)
    baselines = Path(__file__).with_name("compiler.py")
    subprocess.run([sys.executable, baselines, args.folder], check=True)


if __name__ == "__main__":
    main()
