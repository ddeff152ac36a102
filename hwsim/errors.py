"""The failures that a user is told of in one line: the cause, then the cure if there is one."""


class InputError(ValueError):
    """A file, option or model that cannot be used. The command line exits with 2."""


class MissingProgramError(RuntimeError):
    """A program that the job needs is not installed. The command line exits with 3."""


class AcceleratorError(RuntimeError):
    """The simulated accelerator stopped with an error status. The command line exits with 1."""
