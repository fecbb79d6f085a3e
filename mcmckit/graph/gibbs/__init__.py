"""Full conditionals of a graph: who depends on whom, which are conjugate, and the steps that draw them."""
