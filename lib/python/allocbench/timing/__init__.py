"""The C++ timer, for Python callables.

job          an operation with its settings, and their checks
sampling     `measure` and `race`: what happens before and after the C++ sampler runs
deferred     results that stand for work not yet done
streams      the streams on which PyTorch and CuPy work
capture      graph captures that they know of
memory       an operation's peak, from their allocators
measurement  the result, and how it prints
rows         the tests that use the pytest fixture, from collection to the summary
record       the results file of a pytest run

The libraries are never imported here. One that the program has not imported is not in use.
"""
