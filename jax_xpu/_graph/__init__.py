"""`Graph`: launches that are recorded once and replayed."""
