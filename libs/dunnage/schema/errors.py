"""The two ways in which a command fails without a traceback."""


class InputError(Exception):
    """Something that the user gave is wrong. The message names where, the value and the cause. Exit 2."""


class UnreachableError(Exception):
    """A dependency does not answer, or refuses us. Exit 1."""
