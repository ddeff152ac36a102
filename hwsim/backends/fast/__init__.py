"""The specification as compiled kernels: batched, on all cores, and with the reference's bits.

program.py turns the graph into the structures of native/kernels.h. Each thread runs them in a
`Workspace` of its own: on many inputs in batching.py, or on given sequences in forcing.py.
"""
