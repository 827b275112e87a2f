"""The one error that users are meant to see."""


class InputError(Exception):
    """Something that the user can put right. The message names the file, the value and the remedy."""
