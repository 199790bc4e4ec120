"""Models by name: where they are kept, and how a request reaches one."""
