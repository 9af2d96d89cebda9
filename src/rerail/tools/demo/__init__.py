"""`rerail demo`: the same requests with and without the guard, through the real proxy."""
