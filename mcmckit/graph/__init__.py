"""Models written as expressions: their algebra, distributions, gradients and tape."""

# The modules of operations import one another, and this is the order in which that works.
from mcmckit.graph import expression as expression
