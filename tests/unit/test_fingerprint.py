import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compile_cache.errors import Unfingerprintable
from compile_cache.keys.fingerprint import fingerprint
from compile_cache.keys.platform import cpu_features


def of(source, **options):
    scope = {"__name__": "job"}
    exec(source, scope)
    return fingerprint(scope["f"], **options)


# Each gives `f` another meaning for each N.
CHANGES = [
    "f = lambda: N",
    "def g(): 'N'\nf = lambda: g.__doc__",
    "def gN(): pass\ng = gN\nf = lambda: g.__name__",
    "import typing\ndef g(x: N): pass\nf = lambda: typing.get_type_hints(g)",
    "class A: pass\nclass B(A): k = N\nf = lambda: A.__subclasses__()[0].k",
    "import abc\nclass A(abc.ABC): pass\nclass B: pass\nif N % 2: A.register(B)\n"
    "b = B()\nf = lambda: isinstance(b, A)",
    "K = N\nf = lambda: K",
    "K = N\ng = lambda: K\nf = lambda: g()",
    "K = N\nf = lambda: [(lambda: K)() for _ in range(2)]",
    "f = (lambda k: lambda: (lambda: k)())(N)",
    "def f(k=N): return k",
    "def f(*, k=N): return k",
    "def f(): return f.k\nf.k = N",
    "g = lambda **k: k\nf = lambda: g(kN=0)",
    "import functools\nf = functools.partial(max, N)",
    "import functools\n@functools.cache\ndef g(): return N\nf = lambda: g()",
    "import contextlib\n@contextlib.contextmanager\ndef f(): yield N",
    "class A:\n  k = N\nclass f(A): pass",
    "class f:\n  @property\n  def k(self): return N",
    "class A:\n  def m(self): return self.k\na = A(); a.k = N\nf = a.m",
    "class A:\n  __slots__ = ('k',)\nf = A(); f.k = N",
    "class A:\n  def __getstate__(self): return {}\nf = A(); f.k = N",
    "class A(int): pass\nf = A(N)",
    "import dataclasses\n@dataclasses.dataclass\nclass f:\n  k: int = N",
    "import enum\nclass E(enum.Enum):\n  A = N\nf = lambda: E.A.value",
    "import collections\nf = collections.deque([N])",
    "import collections\nf = collections.namedtuple('P', 'k')(N)",
    "import collections\nf = collections.defaultdict(lambda: N)",
    "import types\nf = types.SimpleNamespace(k=N)",
    "import argparse\nargs = argparse.Namespace(k=N)\nf = lambda: args.k",
    "import re\nf = re.compile('N')",
    "import numpy\nf = numpy.array([N])",
    "import threading\nf = threading.local(); f.k = N",
    "import contextvars\nf = contextvars.ContextVar('k', default=N)",
    "import types\nm = types.ModuleType('m'); m.k = N\nf = lambda: getattr(m, 'k')",
    "import sys, types\nm = sys.modules['late'] = types.ModuleType('late'); m.k = N\n"
    "def f():\n  from late import k\n  return k",
    "import os\nos.environ['K'] = 'N'\nf = lambda: os.getenv('K', '0')",
    "import os\nos.environ['K'] = 'N'\nf = lambda: os.environ['K']",
    "import os\nos.environ['K'] = 'N'\nD = '0'\nf = lambda: os.environ.get('K', D)",
    "f = [lambda a, b: a - b, lambda b, a: b - a][N - 1]",
    "import functools\nK = N\nf = functools.cache(lambda: K)\nf()\nK = 0",
    "import functools\nK = N\nf = functools.lru_cache(8)(lambda x: K)\nf(1)\nK = 0",
    "import logging\nlog = logging.getLogger('case')\nlog.setLevel(N)\n"
    "f = lambda: log.isEnabledFor(10)",
    "import numpy\nnumpy.setbufsize(N * 4096)\nf = lambda: numpy.getbufsize()",
    "f = [N]; f.append(f)",
    "f = (lambda k: lambda: k)(N)",
    "def g(k):\n  def f():\n    class A:\n      a = k\n    return A.a\n  return f\nf = g(N)",
    "K = N\ndef f():\n  class A:\n    a = K\n  return A.a",
    "def f():\n  kN = 0\n  return locals()",
    "class A:\n  k = N\nclass B(A):\n  def m(self): return super().k\nf = B.m",
]


@pytest.mark.parametrize("source", CHANGES)
def test_a_change_of_meaning_changes_the_fingerprint(source, monkeypatch):
    monkeypatch.setenv("K", "")
    monkeypatch.setitem(sys.modules, "late", None)
    one, again, two = (of(source.replace("N", n).replace(f"{n}ames", "Names")) for n in "112")
    assert one == again != two


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("def f(x):\n  a = x\n  return a", "\n\ndef f(x):\n  'Doc.'\n  b = x  # note\n  return b"),
        (
            "import logging\nL = logging.getLogger('case')\nL.setLevel(1)\nf = lambda: L.info",
            "import logging\nL = logging.getLogger('case')\nL.setLevel(2)\nf = lambda: L.info",
        ),
        ("K = 1\nf = lambda: 0", "K = 2\nf = lambda: 0"),
        ("log = []\nf = lambda: log.append(1)", "log = [1]\nf = lambda: log.append(1)"),
        ("K = 1\nf = lambda a, b: K * a", "SCALE = 1\nf = lambda x, y: SCALE * x"),
        (
            "import argparse\nc = argparse.Namespace(k=1, out='a')\nf = lambda: c.k",
            "import argparse\nc = argparse.Namespace(k=1, out='b')\nf = lambda: c.k",
        ),
    ],
)
def test_a_change_of_form_does_not(before, after):
    assert of(before) == of(after)


@pytest.mark.parametrize(
    "source",
    [
        "f = lambda: open('k').read()",
        "import time\nf = lambda: time.time()",
        "from random import random\nf = lambda: random()",
        "import numpy\nf = lambda: numpy.random.rand()",
        "import os\nf = lambda name: os.environ[name]",
        "import os\nf = lambda name: os.getenv('PREFIX_' + name)",
        "import os\ng = lambda env, prefix: env[prefix + 'K']\nf = lambda: g(os.environ, 'A')",
        "f = lambda: globals()['K']",
        "def f():\n  import this\n",
        "def f():\n  from json import never_imported\n",
        "def f():\n  import numpy\n  return numpy.load('k')",
        "import numpy\nf = numpy.zeros(10_000_000)",
        "f = (n for n in range(2))",
        "f = list(range(300_000))",
    ],
)
def test_what_cannot_be_captured_is_refused(source):
    with pytest.raises(Unfingerprintable):
        of(source)
    assert of(source, lenient=True) == of(source, lenient=True)


def test_a_module_counts_as_missing_only_until_it_is_installed(tmp_path, monkeypatch):
    source = "def f():\n  import optional_extra\n"
    assert of(source) == of(source)

    (tmp_path / "optional_extra.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Unfingerprintable, match="optional_extra"):
        of(source)


def test_deep_nesting_is_refused():
    with pytest.raises(Unfingerprintable, match="nested too deeply"):
        of("f = []\nfor _ in range(10_000): f = [f]")


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)


@given(values, values)
def test_fingerprints_are_equal_just_when_values_are(one, other):
    def fresh(value):
        return eval(repr(value), {"nan": float("nan"), "inf": float("inf")})

    assert (fingerprint(fresh(one)) == fingerprint(fresh(other))) == (repr(one) == repr(other))


def test_the_hash_seed_does_not_matter():
    program = (
        "from compile_cache.keys.fingerprint import fingerprint\n"
        "NAMES = {'a', 'b', 'c', ('d', frozenset('efg'))}\n"
        "print(fingerprint(lambda x: x in NAMES or x in {'h', 'i', 'j'}))"
    )
    printed = {
        subprocess.check_output([sys.executable, "-c", program], env={"PYTHONHASHSEED": seed})
        for seed in "123"
    }
    assert len(printed) == 1


@pytest.mark.parametrize(
    ("source", "is_walked"),
    [
        ("NAMES = set('abcdef')\nf = lambda: list(NAMES)", True),
        ("f = lambda: [n for n in {'a', 'b', 'c', 'd', 'e', 'f'}]", True),
        ("TABLE = {1: set('abcdef')}\nf = lambda: list(TABLE[1])", True),
        ("class f:\n  names = set('abcdef')\n  def m(self): return list(self.names)", True),
        ("class f:\n  names = set('abcdef')\n  def m(self, n): return n in self.names", False),
    ],
)
def test_the_order_of_a_set_counts_where_it_may_be_walked(source, is_walked):
    program = f"from compile_cache.keys.fingerprint import fingerprint\n{source}\n"
    command = [sys.executable, "-c", program + "print(fingerprint(f))"]
    printed = {subprocess.check_output(command, env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(printed) == 1 + is_walked


def test_none_of_an_objects_own_getters_runs():
    source = """if True:
        class Touchy:
            __slots__ = ()
            def __getattribute__(self, name): raise RuntimeError(name)
        THING = Touchy()
        f = lambda: THING
    """
    assert of(source) == of(source) != of(source.replace("RuntimeError", "KeyError"))


def test_cpu_features_keep_instructions_and_drop_the_hypervisors():
    assert (
        cpu_features("cpu family: 6\nflags\t: sse2 hypervisor avx2 ibrs newisa\n")
        == "avx2 newisa sse2"
    )
    assert cpu_features("Features\t: fp asimd evtstrm sve\n") == "asimd fp sve"
