"""Running benchmark programs and pytest suites."""
