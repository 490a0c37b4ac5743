"""What the tests and the benchmark share. docs/contributing.md shows how it is used."""
