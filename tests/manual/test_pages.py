"""No example escapes the other tests here, and the marks mean what README.md says."""

from pages import EXAMPLES, LANGUAGES, PROSE, ROOT, Example, examples_in

PAGE = """\
<!-- a comment -->
Words.

<!-- given
a = 1
-->
<!-- file: a.py -->
```python
print(a)
```

1. In a list:

   <!-- skip: it is slow -->

   ```sh
   sleep 100
   ```
"""


def test_every_block_is_in_a_known_language():
    assert [str(one) for one in EXAMPLES if one.language not in LANGUAGES + PROSE] == []


def test_every_fence_belongs_to_a_block_that_was_found():
    pages = (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    lines = (line for page in pages for line in page.read_text(encoding="utf-8").splitlines())
    assert sum(line.lstrip().startswith("```") for line in lines) == 2 * len(EXAMPLES) > 0


def test_marks_belong_to_the_block_that_follows():
    assert list(examples_in("page", PAGE)) == [
        Example("page", 9, "python", "print(a)\n", file="a.py", given="a = 1"),
        Example("page", 17, "sh", "sleep 100\n", skip="it is slow"),
    ]
