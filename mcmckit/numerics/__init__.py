"""The JIT wrapper, records that compiled code can hold, and scalar and small-matrix mathematics."""
