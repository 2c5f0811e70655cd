"""Newton's method for linear models, and the ways to minimise its quadratic model."""
