"""What every other folder uses: errors, batches, spaces and settings."""
