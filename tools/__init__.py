"""Scripts for working on Opwright. They are no part of the wheel."""
