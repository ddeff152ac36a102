"""The specification as compiled kernels: batched, on all cores, and with the reference's bits.

program.py and weight_layout.py turn the graph into the structures of native/kernels.h. Each thread
runs them in a `Workspace` of its own, which batching.py keeps full.
"""
