"""Variational guides: one file each."""
