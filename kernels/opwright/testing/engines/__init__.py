"""Other inference engines as the thing under test. They never give Opwright its own answers."""
