"""What the routes share: access, admission, uploads, responses and errors."""
