"""hwsim's accelerator in a LiteX system on a chip. docs/soc.md describes it."""
