"""The commands that work on logs and on servers, and what they share."""
