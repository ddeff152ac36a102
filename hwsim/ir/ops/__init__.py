"""One module of facts for each operation. docs/numerics.md defines what each computes."""
