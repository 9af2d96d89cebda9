"""Reading logs: `files` finds and opens them, `layouts` cuts a file into records, and `formats` makes replies."""
