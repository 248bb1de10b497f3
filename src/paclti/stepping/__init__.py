"""From a JAX function of whole series to a recursion that takes one row at a time.

The idea is that of J. Townsend's Scanagram.
"""
