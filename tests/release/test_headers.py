"""A header that a release's manual named is still there. tests/manual compiles the examples."""

from released import HERE, for_each


@for_each("table", "headers.txt")
def test_the_documented_headers_remain(table):
    public = HERE.parents[1] / "include/allocbench"
    assert not [name for name in table.read_text().split() if not (public / name).is_file()]
