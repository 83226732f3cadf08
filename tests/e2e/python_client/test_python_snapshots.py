"""A function gives on a worker what it would have given at its call in the recipe."""

import json

import pytest

from .test_python_recipes import ids, recipe


def results(cairn, body, points):
    cairn("run", recipe(cairn, body))
    return [json.loads(cairn.get(f"f[n={n}].result")) for n in points]


def test_attributes_count_as_they_are_at_each_call(cairn):
    cairn.write("own.py", "RATE = 0\nSIZES = {'a': 0}")
    body = """
        import dataclasses, enum, typing
        import own

        class Config:
            rate = 0
            sizes = []
            todo = ...
            class Inner:
                depth = 0

        @dataclasses.dataclass
        class Box:
            size: int = 0

        class Pair(typing.NamedTuple):
            left: int = 7

        class Mode(enum.Enum):
            FAST = 8

        def helper():
            return helper.scale

        @cairn.function
        def f():
            changed = [Config.rate, Config.Inner.depth, Box.size, helper()]
            changed += [own.RATE, own.SIZES["a"]]
            kept = [Box().size, Pair().left, Mode.FAST.value]
            return [changed, Config.sizes, getattr(Config, "late", None), kept]

        for n in (1, 2):
            setattr(Config, "rate", n)
            Config.Inner.depth = Box.size = helper.scale = own.RATE = own.SIZES["a"] = n
            Config.sizes.append(n)
            e.add(f(), at={"n": n})
        Config.late = 3
        e.add(f(), at={"n": 3})
        """
    assert results(cairn, body, [1, 2, 3]) == [
        [[1] * 6, [1], None, [0, 7, 8]],
        [[2] * 6, [1, 2], None, [0, 7, 8]],
        [[2] * 6, [1, 2], 3, [0, 7, 8]],
    ]


def test_defaults_keep_the_values_that_they_had_at_the_def(cairn):
    body = """
        import dataclasses, math
        lr, act = 1, math.floor

        @dataclasses.dataclass
        class Box:
            size: int = lr
            def twice(self, n=2 * lr):
                return n

        def helper(é="é", n=[
            lr,
        ], *, act=act, kind=int):
            return kind(act(n[0] + 0.5))

        @cairn.function
        def f(rate=lr):
            return [rate, Box().size, Box().twice(), helper(), lr]

        lr, act = 5, math.ceil
        e.add(f(), at={"n": 1})
        e.add(f(rate=1), at={"n": 2})
        e.add(f(rate=lr), at={"n": 3})
        """
    assert results(cairn, body, [1, 3]) == [[1, 1, 2, 1, 5], [5, 1, 2, 1, 5]]
    found = ids(cairn, "r.py")
    assert found["f[n=1]"] == found["f[n=2]"]


def test_a_factory_gives_its_variables_to_defaults_and_classes(cairn):
    body = """
        import math
        rate = size = "not these"

        def make(rate, size, act):
            class Config:
                width = size
            @cairn.function
            def f(rate=rate, act=act):
                return [rate, Config.width, act(0.5)]
            return f

        for n, act in enumerate([math.floor, math.ceil]):
            e.add(make(n, 10 * n, act)(), at={"n": n})
        """
    assert results(cairn, body, [0, 1]) == [[0, 0, 0], [1, 10, 1]]


def test_a_default_path_or_output_is_an_argument(cairn):
    cairn.write("words.txt", "a")
    body = """
        first = e.command(run="echo b > out", outputs={"out": "out"})

        @cairn.function
        def f(data=Path("words.txt"), more=[first.out]):
            return [data.read_text(), more[0].read_text()]

        e.add(f(), at={"n": 1})
        e.add(f(Path("words.txt")), at={"n": 2})
        """
    assert results(cairn, body, [1]) == [["a", "b\n"]]
    before = ids(cairn, "r.py")
    assert before["f[n=1]"] == before["f[n=2]"]
    cairn.write("words.txt", "c")
    assert ids(cairn, "r.py")["f[n=1]"] != before["f[n=1]"]


USE = "@cairn.function\ndef f(): return C\n"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (f"class C: data = Path('a')\nC.data = Path('b')\n{USE}", "`C.data` has been set to a"),
        (f"class C: data = None\nsetattr(C, 'data', Path())\n{USE}", "`C.data` has been set to a"),
        (f"def make(n):\n def C(x=range(n)): pass\n return C\nC = make(1)\n{USE}", "reads `n`"),
        (
            "def make(n):\n def g(x=n): pass\n return g\na, b = make(1), make(2)\n"
            f"def C(): return a, b\n{USE}",
            "`g` means two things",
        ),
        (
            f"import functools\n@functools.cache\n{USE}C = 1\n",
            "`@functools.cache` stands above @cairn.function",
        ),
    ],
)
def test_what_a_worker_would_see_otherwise_is_refused(cairn, body, complaint):
    assert complaint in cairn.says("plan", recipe(cairn, body + "e.add(f())"), status=2)
