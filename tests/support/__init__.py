"""What the tests and the benchmark share. docs/testing.md shows how it is used."""
