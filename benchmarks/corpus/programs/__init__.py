"""The programs that the compiler is tuned on, in a module for each field."""
