"""The third of the programs that is timed only for a final figure. Whoever tunes the compiler does not read them."""
