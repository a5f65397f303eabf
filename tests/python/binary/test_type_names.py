"""--dtype and --layout read the names of element types alike."""

import pytest
from programs import run


@pytest.mark.parametrize(
    ("written", "name"),
    [("bf16", "bfloat16"), ("HALF", "float16"), ("int", "int32"), ("e4m3", "float8_e4m3fn")],
)
def test_a_name_means_one_type_in_both_flags(written, name):
    listing = "--benchmark_list_tests", "--benchmark_filter=^layout/.*/kernel/"
    for flags in ([f"--layout=8x8:1,0:{written}"], ["--layout=8x8:1,0", f"--dtype={written}"]):
        rows = run("bench_alloc", *listing, *flags).out.split()
        assert rows == [f"layout/axes_10_{name}/kernel/8x8/manual_time"]
