"""What users set on functions, calls and commands, with its checks."""
