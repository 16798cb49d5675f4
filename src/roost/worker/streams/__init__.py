"""A worker's end of the streams that its calls have with their readers."""
