"""Pickles of optimizers from release 0.1.0 name this class. Loading discards what it holds."""


class Options:
    def __new__(cls, *fields: object) -> "Options":
        return super().__new__(cls)
