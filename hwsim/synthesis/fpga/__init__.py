"""Counts what a circuit takes of an FPGA, and places and routes it on an ECP5."""
