"""The one exception that commands turn into a message instead of a traceback."""


class UserError(ValueError):
    """An error in the user's input. The message names the file or key, and the remedy."""
