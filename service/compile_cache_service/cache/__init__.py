"""What the cache does, whichever storage it runs on.

The modules here serve jobs. `admin` serves operators, and `maintenance` runs in the background.
"""
