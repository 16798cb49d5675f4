"""When an app is kept loaded. Time is counted in whole minutes, and minute 0 is a midnight."""
