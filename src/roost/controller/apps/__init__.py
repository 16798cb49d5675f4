"""Apps with their versions, secrets, schedules and components."""
