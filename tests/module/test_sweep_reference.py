"""A sweep's strategies are checked against its reference, on each library's arrays."""

import functools
import math
import sys

import numpy
import pytest

import allocbench
from allocbench import Workload


@pytest.fixture(params=["numpy", "torch", "torch on the GPU", "cupy"])
def array(request):
    """Makes an array from a NumPy one."""
    library = pytest.importorskip(request.param.split()[0])
    if request.param in ("numpy", "torch"):
        return lambda values: library.asarray(numpy.array(values))
    request.getfixturevalue("gpu")
    if request.param == "cupy":
        return library.array
    return lambda values: library.asarray(numpy.array(values), device="cuda")


def verdicts(strategies, **settings):
    """Against the first. Empty for one that is right."""
    first = next(iter(strategies))
    result = allocbench.sweep(lambda: strategies, reference=first, min_time=0, **settings)
    found = {failure.strategy: failure.error for failure in result.failures}
    return found | {
        row.strategy: "".join(note for note in row.notes if note.startswith("unchecked"))
        for row in result.rows
    }


def wrong(strategies, **settings):
    found = verdicts(strategies, **settings)
    assert all(text.startswith("wrong result") for text in found.values() if text), found
    return {name for name, text in found.items() if text}


def put(target, values):
    """Returns nothing, as a kernel's launch does."""
    target[...] = values


@pytest.mark.parametrize("reference", ["returns", "writes", "in_place", "with_status"])
def test_results_are_found_whether_returned_written_or_in_place(array, reference):
    x, y, own, scratch = (array(values) for values in numpy.float32([[-1, 2, 3], *[[0] * 3] * 3]))
    copy = array(numpy.float32([-1, 2, 3]))
    right = {
        "returns": lambda: abs(x),
        "writes": lambda: put(y, abs(x)),
        "with_status": lambda: put(y, abs(x)) or 0,
        "in_place": lambda: put(x, abs(x)),
        "in_its_own_copy": lambda: put(copy, abs(copy)),
        "with_scratch": lambda: put(scratch, -x) or put(own, abs(x)),
        "on_the_host": lambda: numpy.float64([1, 2, 3]),
    }
    bad = {
        "idle": lambda: y is None or None,
        "only_a_status": lambda: put(y, x) or 0,
        "stale": lambda: y,
        "short": lambda: put(y[:2], abs(x[:2])),
        "shape": lambda: abs(x)[None],
        "not_a_number": lambda: abs(x) * math.nan,
    }
    assert wrong({reference: right[reference]} | right | bad) == set(bad)


@pytest.mark.parametrize("shared", [True, False])
def test_an_output_that_was_already_right_proves_nothing(array, shared):
    x, y, other = array([1.0, 2]), array([2.0, 4]), array([2.0, 4])
    out = y if shared else other
    strategies = {
        "reference": lambda: put(y, 2 * x) or y,
        "right": lambda: put(out, x + x),
        "idle": lambda: out[:],
        "short": lambda: put(out[:1], 2 * x[:1]) or out,
    }
    assert wrong(strategies) == {"idle", "short"}


def test_a_freed_block_that_holds_the_right_result_proves_nothing(array):
    x = array(numpy.arange(1.0, 100))
    library = sys.modules[type(x).__module__]

    def doubled(count):
        y = library.empty_like(x)
        y[:count] = 2 * x[:count]
        return y

    strategies = {"reference": lambda: 2 * x, "right": lambda: doubled(99)}
    assert wrong(strategies | {"short": lambda: doubled(98)}) == {"short"}


def test_the_check_leaves_every_array_as_it_was(array):
    class Model:
        def __init__(self):
            self.state = {"x": [array([1.0, 2])]}

        def step(self, by):
            self.state["x"][0] += by

    model, seen = Model(), []

    def make():
        first_timed_call = Workload(functools.partial(model.step, 1))
        return {"a": first_timed_call, "b": lambda: model.step(1), "c": lambda: model.step(2)}

    def note_state():
        seen.append(model.state["x"][0].tolist())

    result = allocbench.sweep(make, reference="a", min_time=0, setup=note_state)
    assert [failure.strategy for failure in result.failures] == ["c"]
    assert seen[:6] == [[1, 2]] * 5 + [[2, 3]]  # two for the reference, one each, then the timer's


@pytest.mark.parametrize(
    ("dtype", "near", "far"),
    [("float16", 4e-3, 0.1), ("float32", 1e-5, 1e-3), ("float64", 1e-12, 1e-7)],
)
def test_the_tolerance_suits_the_type_and_no_outlier_widens_it(array, dtype, near, far):
    values = numpy.array([1, -1, 1, 0, 6e4, math.inf, math.nan])
    x = array(values.astype(dtype))
    strategies = {"reference": lambda: x}
    for name, error in ("near", near), ("far", far):
        strategies[name] = lambda e=error: array((values + e * (values == 0)).astype(dtype))
    strategies["finite"] = lambda: array(
        numpy.nan_to_num(values, nan=math.nan, posinf=1).astype(dtype)
    )
    assert wrong(strategies) == {"far", "finite"}
    assert wrong(strategies, tolerance=2 * far) == {"finite"}
    assert wrong(strategies, tolerance=0) == {"near", "far", "finite"}


def test_integers_must_be_equal_and_the_message_says_where(array):
    x = array([1, 2**60, 3])
    found = verdicts({"a": lambda: (x, 1), "b": lambda: (x + (x > 5), 1), "c": lambda: x})
    assert found == {
        "a": "",
        "b": "wrong result: 1 of 3 elements differ from the reference's: "
        f"element 1 is {2**60 + 1}, not {2**60}",
        "c": "wrong result: it returns 1 value, and the reference 2",
    }


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (None, "did not run here"),
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: None, "returns no array"),
        (numpy.random.default_rng(0).random, "another result each time"),
    ],
)
def test_what_cannot_be_checked_is_timed_and_says_so(reference, cause):
    found = verdicts({"reference": reference, "other": int})["other"]
    assert found.startswith("unchecked: ")
    assert cause in found


def test_pytorchs_random_numbers_graphs_and_narrow_types_survive():
    torch = pytest.importorskip("torch")

    def make(strategy, dtype):
        x = torch.randn(64, requires_grad=True)
        y, wide = (x * x).sum(), torch.ones(1).expand(64)
        sign = -1 if strategy == "wrong" else 1
        return lambda: (sign * wide * torch.autograd.grad(y, x, retain_graph=True)[0]).to(dtype)

    types = [torch.bfloat16, torch.float8_e4m3fn, torch.complex64, torch.bool]
    names = ["a", "b", "wrong"]
    result = allocbench.sweep(make, strategy=names, dtype=types, reference="a", min_time=0)
    assert [(one.strategy, one.parameters["dtype"]) for one in result.failures] == [
        ("wrong", dtype) for dtype in types[:3]
    ]
    assert not any("unchecked" in note for row in result.rows for note in row.notes)
