"""A site's settings, and job scripts."""
