"""LLVM, through llvmlite. Run on a corpus, it writes the size that LLVM's own pipeline gives each function."""

import json
import sys
from collections import Counter
from pathlib import Path

import llvmlite.binding as llvm

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
MACHINE = llvm.Target.from_triple("x86_64-linux-gnu").create_target_machine(codemodel="small")


class Function:
    """A module of one function, which passes change."""

    def __init__(self, path: Path) -> None:
        self.module = llvm.parse_assembly(path.read_text(), llvm.create_context())

    def run(self, name: str | None) -> None:
        """Runs one pass; or with None, the whole default pipeline, which heeds the function's `minsize`."""
        builder = llvm.create_pass_builder(MACHINE, llvm.create_pipeline_tuning_options(2))
        passes = llvm.create_new_module_pass_manager() if name else builder.getModulePassManager()
        if name:
            getattr(passes, f"add_{name}_pass")()
        passes.run(self.module, builder)

    def census(self) -> Counter[str]:
        """The instructions of each kind."""
        lines = (line.split() for line in str(self.module).splitlines() if line.startswith("  "))
        return Counter(words[2] if words[1:2] == ["="] else words[0] for words in lines)

    def size(self) -> int:
        """The bytes of machine code. Making them changes the module."""
        sections = llvm.ObjectFileRef.from_data(MACHINE.emit_object(self.module)).sections()
        return sum(section.size() for section in sections if section.is_text())


def baseline(path: Path) -> int:
    function = Function(path)
    function.run(None)
    return function.size()


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    (folder / "baselines.json").write_text(
        json.dumps({path.stem: baseline(path) for path in sorted(folder.glob("*.ll"))})
    )
