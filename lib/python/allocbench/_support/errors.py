"""The one exception that users are meant to see."""


class InputError(Exception):
    """Unusable arguments or input. The message names the cause; the exit status is 2."""
