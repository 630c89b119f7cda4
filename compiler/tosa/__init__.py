"""TOSA 1.0: its target environment, its programs as files hold them, and their validation."""
