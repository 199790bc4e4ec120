"""A whole model beside a second model, or beside an engine that runs it."""
