"""Examples in --help, and what the shell offers on Tab."""


def examples(*commands: str) -> str:
    # A paragraph that starts with a backspace is printed without being wrapped.
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def complete_operator(incomplete: str) -> list[str]:
    """With no match, the shell goes on to offer files."""
    from opwright.ops.registry import operators

    return [name for name in operators() if name.startswith(incomplete)]
