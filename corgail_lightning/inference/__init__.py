"""A trained policy: playing, scoring, recording and exporting it, and its reward."""
