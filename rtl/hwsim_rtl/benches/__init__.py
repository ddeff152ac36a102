"""cocotb benches. They compute nothing: they replay vector files, and write a report."""
