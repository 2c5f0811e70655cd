"""The optimizers as classes: the base class, the rules, the registry and schedules."""
