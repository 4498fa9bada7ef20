"""Other libraries at their best. Each module is imported only in the process that times it."""
