"""Classes that are written with the plugin SDK, passed straight to `sandlot.train`."""

import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from pathlib import Path
from random import Random

import nbformat
import numpy as np
import pytest
import sandlot
from desks import SMALL, Desk, desk_fixture  # noqa: F401
from nbclient import NotebookClient
from sandlot import Box, Discrete, Environment, Live, Option, Spec, Step
from sandlot.ppo import Ppo

TRAIN = 'sandlot.train(env=Pay, steps=64, device="cpu", out="run", settings=SMALL)'
PAY = """
from sandlot import Box, Discrete, Environment, Spec, Step

class Pay(Environment):
    def spec(self):
        return Spec(observation=Box(1), action=Discrete(2))

    def reset(self, rng):
        return [0]

    def step(self, action):
        return Step([0], reward=prize(), terminated=True)
"""


@dataclass
class Rules:
    prize: float


RULES, TABLE, BONUS = Rules(1.0), np.zeros(3), 0.5


class OneStep(Environment):
    bonus = Option(BONUS)
    scale = 1

    def spec(self) -> Spec:
        return Spec(observation=Box(1), action=Discrete(2))

    def reset(self, rng: Random) -> list[float]:
        return [0]

    def step(self, action: int) -> Step:
        return Step([0], reward=(RULES.prize + self.bonus) * self.scale, terminated=True)


def test_a_class_is_copied_with_the_present_values_of_what_it_uses(desk: Desk, monkeypatch: pytest.MonkeyPatch) -> None:
    rate = 0.125

    class Eager(Ppo):
        lr = Live(rate)

    monkeypatch.setattr(RULES, "prize", 2.0)
    monkeypatch.setattr(OneStep, "scale", 4)
    agent = sandlot.train(env=OneStep, algorithm=Eager, steps=64, device="cpu", settings=SMALL)
    assert (agent.evaluate(episodes=1).mean_return, agent.settings["algorithm.lr"]) == (10.0, rate)
    assert Path(agent.path).name == "one-step-eager"


Coin = namedtuple("Coin", "kind count", defaults=[2])
PURSE = [Coin("gold"), Coin("tin", 3)]
WORTH = {
    "gold": lambda count: 10 * count,
    "tin": lambda count: max([count], key=lambda x: -x) * BONUS,
    "lead": lambda _: 1,
}


def test_named_tuples_and_tables_of_lambdas_are_copied(desk: Desk) -> None:
    class Counted(OneStep):
        def step(self, action: int) -> Step:
            coins = [*PURSE, Coin("lead")]
            return Step([0], sum(WORTH[coin.kind](coin.count) for coin in coins), True)  # type: ignore[no-untyped-call]

    assert sandlot.train(env=Counted, steps=64, device="cpu", settings=SMALL).evaluate(episodes=1).mean_return == 22.5


def test_a_class_becomes_a_gymnasium_environment(desk: Desk) -> None:
    Path("prizes.py").write_text("def prize():\n    return 2.5")
    play = "with sandlot.make(Pay) as env:\n    env.reset()\n    print(env.step(0)[1])"
    assert desk.run(f"from prizes import prize\n{play}", PAY) == "2.5\n"


def test_a_class_in_the_place_of_a_function_is_told_where_it_belongs(desk: Desk) -> None:
    with pytest.raises(sandlot.InputError, match="and not a scripted policy"):
        sandlot.evaluate(sandlot.ScriptedPolicy, "cartpole")
    Path("pay.py").write_text(PAY)
    with pytest.raises(sandlot.InputError, match="is written with the plugin SDK"):
        sandlot.train(env="pay.py:Pay")


def test_a_class_of_a_script_outlives_the_script_and_its_modules(desk: Desk) -> None:
    Path("prizes.py").write_text("def prize():\n    return 2.5")
    desk.run(f"import numpy\nfrom prizes import prize\nPASSWORD = 'swordfish'\n{TRAIN}", PAY)
    for file in ("script.py", "prizes.py"):
        Path(file).unlink()
    assert "swordfish" not in next(Path("run").glob("plugins/*/plugin.py")).read_text()
    assert sandlot.load("run").learn(128).evaluate(episodes=1).mean_return == 2.5


def test_a_class_of_a_notebook_uses_the_latest_cells(desk: Desk) -> None:
    cells = [
        f"import sandlot\nSMALL = {SMALL}\ndef prize():\n    return 1",
        PAY.replace("class Pay", "class Base"),
        "class Pay(Base):\n    pass",
        "%time size = 3\ndef prize():\n    return size",
        f"assert {TRAIN}.evaluate(episodes=1).mean_return == 3",
    ]
    book = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])  # type: ignore[no-untyped-call]
    NotebookClient(book, timeout=300).execute()


def test_a_traceback_has_the_file_and_line_of_the_class(desk: Desk) -> None:
    class Broken(OneStep):
        def reset(self, rng: Random) -> list[float]:
            return [1 / 0]

    line = Broken.reset.__code__.co_firstlineno + 1
    with pytest.raises(sandlot.TrapError, match=rf'File "test_plugin_classes.py", line {line}, in reset\n.*1 / 0'):
        sandlot.train(env=Broken, steps=64, device="cpu", settings=SMALL | {"limits.restarts": 0})


def test_a_native_import_is_reported_at_its_own_line(desk: Desk) -> None:
    class Native(OneStep):
        def reset(self, rng: Random) -> list[float]:
            return list(np.zeros(1))

    line = Path(__file__).read_text().splitlines().index("import numpy as np") + 1
    with pytest.raises(sandlot.SandlotError, match=r"plugin `native`.*`numpy` needs native code") as caught:
        sandlot.train(env=Native)
    assert f'File "test_plugin_classes.py", line {line}, in' in str(caught.value)
    assert "plugin.py" not in str(caught.value)


DOUBLED = """
def doubled(function):
    def wrapper(*arguments):
        return 2 * function(*arguments)
    return wrapper
"""


def test_a_decorator_needs_no_functools_wraps(desk: Desk) -> None:
    Path("elsewhere.py").write_text(DOUBLED)
    prize = f"from elsewhere import doubled as twice\n{DOUBLED}\n@twice\n@doubled\ndef prize():\n    return 1.5"
    play = "with sandlot.make(Pay) as env:\n    env.reset()\n    print(env.step(0)[1])"
    assert desk.run(f"{prize}\n{play}", PAY) == "6.0\n"
    with desk.start(f"{DOUBLED}\ndef prize():\n    return 1\nprize = doubled(prize)\n{play}", PAY) as script:
        assert "`prize` was wrapped after its definition" in script.communicate()[1]


def test_what_cannot_be_copied_faithfully_is_refused(desk: Desk, monkeypatch: pytest.MonkeyPatch) -> None:
    class Tabled(OneStep):
        def reset(self, rng: Random) -> list[float]:
            return list(TABLE)

    with pytest.raises(sandlot.InputError, match="`TABLE` holds a value of `numpy`"):
        sandlot.train(env=Tabled)

    class Reader(OneStep):
        def reset(self, rng: Random) -> list[float]:
            return [len(Path(__file__).with_name("levels.txt").read_text())]

    with pytest.raises(sandlot.InputError, match="`Reader` uses `__file__`"):
        sandlot.train(env=Reader)
    with pytest.raises(sandlot.InputError, match="pass the class `OneStep` itself"):
        sandlot.train(env=OneStep())  # type: ignore[arg-type]
    monkeypatch.setitem(globals(), "BONUS", 0.25)
    with pytest.raises(sandlot.InputError, match=r"`OneStep\.bonus`, or a variable that it was made from, has changed"):
        sandlot.train(env=OneStep)

    script = f"import sandlot\nSMALL = {{}}\nprize = int\n{PAY}\n{TRAIN}"
    piped = subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True, check=False)
    assert "Python has not kept the source of `Pay`" in piped.stderr
    edit = "text = open(__file__).read()\nopen(__file__, 'w').write(text.replace('[0]', '[1]'))"
    with desk.start(f"prize = int\n{edit}\n{TRAIN}", PAY) as edited:
        assert "script.py has changed since Python read it" in edited.communicate()[1]
    assert not Path("run").exists()
