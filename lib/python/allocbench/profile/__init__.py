"""`allocbench profile`: what memory costs in a program, and what a fix would save."""
