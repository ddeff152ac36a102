"""The failures that a user can mend. Each message is one line: the cause, then the cure."""


class InputError(ValueError):
    """A file, option or model that cannot be used. The command line exits with 2."""


class MissingProgramError(RuntimeError):
    """A program that the job needs is not installed. The command line exits with 3."""
