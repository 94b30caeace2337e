"""Which edits count as other code."""

import importlib
import sys
import textwrap

import pytest

from seqexp import SeqexpError
from seqexp.runs.code import code_of

FILES = {
    "mine.py": '''
        """A model."""
        import seqexp
        import tools.shapes
        from torch import relu as act
        from tools import scaled

        WIDTH = 4

        class Net(seqexp.Backbone):
            depth = 2

            def __init__(self, input_size, gain: float = 1.0):
                self.size = WIDTH + tools.shapes.margin()

            def forward(self, x, lengths, state):
                from late import shift
                hidden = act(scaled(x))
                return shift(hidden), lengths, state

        class Other:
            def forward(self):
                import unused
                return unused.VALUE + 100

        if __name__ == "__main__":
            print("trying")
        ''',
    "tools/__init__.py": "from .scaling import *",
    "tools/scaling.py": "FACTOR = 3\ndef scaled(x):\n    return x * FACTOR\ndef spare(): return 5",
    "tools/shapes.py": "def margin():\n    return 7\ndef border():\n    return 8",
    "late.py": "def shift(x):\n    return x + 9",
    "unused.py": "VALUE = 1",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the files, and gives the code of a class as a new process would find it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = set()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] in names]:
            del sys.modules[name]

    def code(files, **settings):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
            names.add(name.removesuffix(".py").partition("/")[0])
        forget()
        importlib.invalidate_caches()
        return code_of({"model": {"_target_": "mine.Net", **settings}})

    yield code
    forget()


def edited(files, old, new):
    assert sum(text.count(old) for text in files.values())
    return {name: text.replace(old, new) for name, text in files.items()}


def now():
    return code_of({"model": {"_target_": "mine.Net"}})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WIDTH = 4", "WIDTH = (\n        4)  # units"),
        ("A model.", "The model."),
        ("depth = 2", "'''Two layers.'''\n            depth = 2"),
        ("hidden", "h"),
        ("x, lengths, state):", "x: 'Tensor', lengths, state) -> tuple:"),
        ("import seqexp", "import math, seqexp, unused"),
        ("+ 100", "+ 200"),
        ("class Other:", "LIMIT = 3\n        class New(Net): pass\n        class Other:"),
        (
            "class Other:",
            "import dataclasses\n        @dataclasses.dataclass\n        class Other:",
        ),
        ("VALUE = 1", "VALUE = 2"),
        ("return 5", "return 6"),
        ("return 8", "return 6"),
        ("trying", "testing"),
    ],
)
def test_an_edit_that_cannot_change_an_output(project, old, new):
    assert project(FILES).parts == project(edited(FILES, old, new)).parts


def test_another_spelling_of_an_import_is_no_edit(project):
    net = "\nclass Net: layer = nn.Linear"
    one, other = (
        {"mine.py": f"{i}{net}"} for i in ("from torch import nn", "import torch.nn as nn")
    )
    assert project(one).parts == project(other).parts


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("WIDTH = 4", "WIDTH = 4.0", "mine.WIDTH"),
        ("depth = 2", "depth = 3", "mine.Net"),
        ("gain: float", "gain: int", "mine.Net"),
        ("shift(hidden)", "shift(x)", "mine.Net"),
        ("relu as", "tanh as", "mine.act"),
        ("FACTOR = 3", "FACTOR = 2", "tools.scaling.FACTOR"),
        ("return 7", "return 6", "tools.shapes.margin"),
        ("x + 9", "x - 9", "late.shift"),
        ("class Other:", "Net.depth = 5\n        class Other:", "mine"),
        ("class Other:", "_ = setattr(Net, 'x', 5)\n        class Other:", "mine"),
        ("class Other:", "class Other:\n            Net.depth = 5", "mine"),
        ("class Other:", "def act(x): return x\n        class Other:", "mine.act"),
        ("def border", "import os\nos.getcwd()\ndef border", "tools.shapes"),
    ],
)
def test_an_edit_that_can(project, old, new, name):
    before, after = (project(f).parts["mine.Net"] for f in (FILES, edited(FILES, old, new)))
    assert before.get(name) != after[name]


@pytest.mark.parametrize(
    "lookup",
    [
        "def pick(name): return globals()[name]\nclass Block: size = 1",
        "import sys\npick = lambda name: getattr(sys.modules[__name__], name)\nBlock = 1",
        "import blocks\ndef pick(name): return getattr(blocks, name)",
        "class Base: pass\nclass Block(Base): size = 1\npick = lambda _: Base.__subclasses__()",
        "ALL = {}\npick = ALL.get\ndef add(c): ALL[c.__name__] = c\n@add\nclass Block: size = 1",
        "import importlib\ndef pick(_): return importlib.import_module('blocks').Block",
        "from importlib import import_module\npick = lambda name: import_module(f'zoo.{name}')",
        "from hydra.utils import get_class as pick",
        "import runpy\ndef pick(_): return runpy.run_path('zoo/big.py')",
        "import sys\ndef pick(_):\n    sys.path.append('zoo')\n    import big\n    big.Block",
        "import hydra\npick = hydra.utils.instantiate",
    ],
)
def test_a_definition_that_is_found_by_a_string(project, lookup):
    net = "import seqexp\nclass Net(seqexp.Backbone):\n    def forward(self): pick(self.block)\n"
    files = {"mine.py": net + lookup, "blocks.py": "Block = 1", "zoo/big.py": "Block = 1"}
    block = {"_target_": "blocks.Block"} if "instantiate" in lookup else "blocks.Block"
    before, after = (project(f, block=block) for f in (files, edited(files, "= 1", "= 2")))
    assert before.digests != after.digests


def test_the_source_is_that_of_the_modules_in_use_and_none_is_imported_for_it(project):
    code = project(FILES)
    assert code.files == {
        name: textwrap.dedent(text).encode() for name, text in FILES.items() if name != "unused.py"
    }
    assert "late" not in sys.modules
    importlib.import_module("late")
    assert now() == code


def test_a_module_is_parsed_once_until_it_is_edited(project, monkeypatch):
    before = project(FILES)
    monkeypatch.delattr("seqexp.usercode.modules.parse")
    assert project(FILES) == before


def test_an_installed_library_is_left_out_unless_it_extends_seqexp(project, tmp_path, monkeypatch):
    files = {
        "mine.py": "import plugin, plain\nclass Net(plugin.Base): size = plain.SIZE",
        "site-packages/plugin.py": "import seqexp\nclass Base(seqexp.Backbone): pass",
        "site-packages/plain.py": "SIZE = 1",
    }
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert set(project(files).files) == {"mine.py", "plugin.py"}
    del sys.modules["plugin"], sys.modules["plain"]


def test_an_editable_install_is_followed(project, tmp_path, monkeypatch):
    class Finder:
        def find_spec(name, *_):
            path = tmp_path / "checkout/src/late.py"
            return importlib.util.spec_from_file_location(name, path) if name == "lab" else None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder])
    files = edited(FILES, "from late", "from lab") | {"checkout/src/late.py": FILES["late.py"]}
    assert project(files).digests != project(edited(files, "+ 9", "+ 1")).digests


def test_an_edit_counts_once_python_runs_it(project, tmp_path):
    before = project(FILES)
    (tmp_path / "tools/shapes.py").write_text("def margin():\n    return 70")
    assert now() == before
    importlib.reload(sys.modules["tools.shapes"])
    assert now().digests != before.digests


def test_a_function_from_before_an_edit_is_refused(project, tmp_path):
    project(FILES)
    scaling = tmp_path / "tools/scaling.py"
    scaling.write_text("# A comment.\n" + FILES["tools/scaling.py"])
    importlib.reload(sys.modules["tools.scaling"])
    now()
    scaling.write_text(FILES["tools/scaling.py"].replace("x * ", "x / "))
    importlib.reload(sys.modules["tools.scaling"])
    with pytest.raises(SeqexpError, match="still runs the earlier scaled"):
        now()


def test_a_constant_that_a_program_sets(project):
    before = project(FILES).digests
    sys.modules["mine"].WIDTH = 5
    wider = now().digests
    sys.modules["mine"].Net.depth = 3
    assert before != wider != now().digests


CELL = """
import functools, logging, types, seqexp, torch, late
OPTIONS = types.SimpleNamespace(gain=2, seed=0)
TABLE = {"bias": torch.ones(2), "fold": 1}
SEEN, calls, log = [], 0, logging.getLogger('script')

@functools.cache
def offset(): return 3

class Net(seqexp.Backbone):
    @torch.no_grad()
    def forward(self, x, floor=4):
        global calls
        calls += 1
        SEEN.append(x)
        log.debug(x)
        total = late.shift(x) * OPTIONS.gain + TABLE["bias"] + offset()
        return total if x in {"a", 1} else super().forward(x)
"""


@pytest.fixture
def notebook(project, monkeypatch):
    def run(cell, files=FILES):
        project(files)
        main = type(sys)("__main__")
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(cell, vars(main))
        return code_of({"model": {"_target_": "__main__.Net"}}).digests

    return run


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("        global", "        '''Why.'''\n\n        # How.\n        global", True),
        ("total", "y", True),
        ("class Net", "seed = 1\nclass Other: pass\nclass Net", True),
        ("else super().forward(x)", "else super().forward(x)\nNet.forward(None, 1)", True),
        ("'script'", "'imported'", True),
        ("seed=0", "seed=1", True),
        ('"fold": 1', '"fold": 2', True),
        ("gain=2", "gain=3", False),
        ("ones", "zeros", False),
        ("return 3", "return 4", False),
        ("floor=4", "floor=5", False),
        ("+ TABLE", "- TABLE", False),
        ("seqexp.Backbone", "seqexp.Encoder", False),
    ],
)
def test_a_class_in_a_notebook(notebook, old, new, same):
    assert old in CELL
    assert (notebook(CELL) == notebook(CELL.replace(old, new))) == same


def test_a_module_that_a_notebook_uses(notebook):
    assert notebook(CELL) != notebook(CELL, edited(FILES, "x + 9", "x - 9"))


def test_the_hash_is_that_which_stored_runs_recorded(project):
    """Another hash would make every stored run of a user's class look edited."""
    assert project(FILES).digests == {"mine.Net": "5d5e3df712385ca8"}
