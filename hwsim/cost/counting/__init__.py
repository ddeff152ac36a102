"""What the hardware does, counted: operations, bytes, cycles and gates."""
