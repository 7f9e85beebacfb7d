"""Sources and targets in their formats, and the files of an unfinished job. It knows arrays, not operations."""
