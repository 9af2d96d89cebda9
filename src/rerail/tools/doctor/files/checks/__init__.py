"""Static checks. Each module's `check` takes the setup and yields its findings."""
