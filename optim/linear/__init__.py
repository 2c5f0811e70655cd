"""Linear models: their losses, the methods that fit them, and what a fit gives."""
